//! Whether the members hold the same keys at the same revision.

use std::collections::BTreeMap;

use super::api::{Call, KeyValue, Range, Reply};
use super::calls::{self, Calls};
use super::rules::MEMBERS_AGREE;
use super::words::{pair, quoted};
use crate::check::analysis::Table;
use crate::check::findings::{Finding, Findings, Position};
use crate::check::stopped::Stopped;
use crate::history::{Operation, Outcome};

struct Contents<'a> {
    position: Position,
    node: &'a str,
    range: Range,
    reply: Reply,
}

/// Compares each `contents` with the one before, and lists the last of each member.
pub(super) fn compare(
    calls: &Calls<'_>,
    findings: &mut Findings,
) -> Result<Option<Table>, Stopped> {
    let history = calls.history;
    let first_unknown = (calls.unacknowledged.iter())
        .map(|&(write, _)| calls.operation(write))
        .find(|write| write.outcome != Outcome::Fail);
    let (mut previous, mut latest) = (None::<Contents<'_>>, BTreeMap::new());
    for (position, operation) in (0..).zip(history.operations()) {
        if operation.outcome == Outcome::Ok
            && history.name(operation) == "contents"
            && let Some(Call::Contents(range)) = calls::call(history, operation)?
        {
            let next = Contents {
                position,
                node: history.node(operation).unwrap_or("a member"),
                range,
                reply: calls::reply(history, operation)?,
            };
            if let Some(previous) = previous.filter(|previous| previous.range == next.range) {
                findings.count(MEMBERS_AGREE, 1);
                if let Some(why) = difference(calls, first_unknown, &previous, &next) {
                    let summary = format!("{} and {} disagree.", previous.node, next.node);
                    let causes = [previous.position];
                    findings.add(Finding::new(MEMBERS_AGREE, summary, why, causes, position));
                }
            }
            latest.insert(next.node, (position, next.reply.count));
            previous = Some(next);
        }
    }
    let reads = latest.iter().map(|(&node, &(read, _))| (node, read));
    compare_final_revisions(calls, reads, findings);
    let row = |(node, &(read, keys)): (&&str, &(Position, i64))| {
        let revision = calls.revision(read).to_string();
        vec![(*node).to_owned(), revision, keys.to_string()]
    };
    Ok((!latest.is_empty()).then(|| Table {
        title: "Members at the end".to_owned(),
        columns: ["Member", "Revision", "Keys"].map(String::from).into(),
        rows: latest.iter().map(row).collect(),
    }))
}

/// Once the writes are over, each member must come to the newest revision. A member that lacks a
/// write of unknown outcome may have been read just before it took effect, or may have diverged.
fn compare_final_revisions<'a>(
    calls: &Calls<'_>,
    last_reads: impl Iterator<Item = (&'a str, Position)>,
    findings: &mut Findings,
) {
    let acknowledged = calls.summaries.iter().rposition(|summary| summary.wrote);
    let unacknowledged = calls.unacknowledged.last().map(|&(write, _)| write);
    let last_write = unacknowledged.max(acknowledged.map(|write| write as Position));
    let reads: Vec<_> = last_reads
        .filter(|&(_, read)| Some(read) > last_write && calls.summary(read).is_linearizable)
        .collect();
    let Some(&(ahead, newest)) = reads.iter().max_by_key(|(_, read)| calls.revision(*read)) else {
        return;
    };
    let head = calls.revision(newest);
    for &(behind, read) in &reads {
        let revision = calls.revision(read);
        let ending = format!("{behind} ended at revision {revision} and {ahead} at {head}");
        if revision < head && revision < calls.floor(read) {
            let why = format!(
                "{ending}, although a reply had shown revision {} before {behind} was read.",
                calls.floor(read)
            );
            let summary = format!("{ahead} and {behind} disagree.");
            let causes = calls.summary(read).after;
            findings.add(Finding::new(MEMBERS_AGREE, summary, why, causes, read));
        } else if revision < head && !was_acknowledged(calls, head) {
            let why = format!(
                "{ending}, and nothing shows whether they diverged or a write of unknown outcome \
                 took effect between the two reads"
            );
            findings.doubt(MEMBERS_AGREE, why);
        }
    }
}

/// Whether an acknowledged write took this revision, which some reply names.
fn was_acknowledged(calls: &Calls<'_>, revision: i64) -> bool {
    let order = &calls.by_revision;
    let first = order[order.partition_point(|&it| calls.revision(it) < revision)];
    calls.summary(first).wrote
}

fn difference(
    calls: &Calls<'_>,
    first_unknown: Option<&Operation>,
    a: &Contents<'_>,
    b: &Contents<'_>,
) -> Option<String> {
    let (first, second) = (a.reply.revision, b.reply.revision);
    if first != second {
        // A write may have come between the two reads.
        let ended = calls
            .operation(a.position)
            .ret
            .max(calls.operation(b.position).ret);
        let unknown = first_unknown.is_some_and(|write| write.call < ended);
        let is_explained = unknown || was_acknowledged(calls, first.max(second));
        let is_in_sequence = calls.operation(a.position).ret < calls.operation(b.position).call;
        let is_behind = second < first && is_in_sequence && !b.range.serializable;
        return (is_behind || !is_explained).then(|| {
            format!(
                "{} was at revision {first} and {} at revision {second}, and no write between the \
                 two reads accounts for that.",
                a.node, b.node
            )
        });
    }
    let mut keys = BTreeMap::<&str, [Option<&KeyValue>; 2]>::new();
    for (side, contents) in [a, b].into_iter().enumerate() {
        for kv in &contents.reply.kvs {
            keys.entry(&kv.key).or_default()[side] = Some(kv);
        }
    }
    let (key, sides) = keys.into_iter().find(|(_, [left, right])| left != right)?;
    let [left, right] =
        sides.map(|kv| kv.map_or_else(|| format!("no key {}", quoted(key)), |kv| pair(kv, true)));
    Some(format!(
        "Both were at revision {first}, where {} had {left} and {} had {right}.",
        a.node, b.node
    ))
}
