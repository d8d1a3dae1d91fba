//! The `lock` model, and its view of a history.

use super::acts::{Act, deed};
use super::api::Verb;
use super::overlaps::{Hold, holds, overlaps};
use super::rules::{Evidence, GUARDED_WRITE, LIVE_LEASE, LOST_UPDATE, ONE_HOLDER};
use crate::check::findings::Findings;
use crate::check::stopped::Stopped;
use crate::check::words::seconds;
use crate::check::{Analysis, Check, Model, Options, Table};
use crate::history::{History, counted};

pub(in crate::check) const MODEL: Model = Model {
    name: "lock",
    levels: &[],
    alike_rules: &[],
    judges_compactions: false,
    recognises: |history| {
        let mut operations = history.operations().iter();
        history.names().all(|name| Verb::named(name).is_some())
            && operations.any(|operation| history.input(operation).get("lease").is_some())
    },
    checks: |_| vec![Box::new(Lock)],
    access: |history, operation| {
        let verb = Verb::named(history.name(operation));
        verb.map(Verb::access).unwrap_or_default()
    },
};

const RULES: [(&str, &str); 4] = [
    (LIVE_LEASE, "Times that the lock was given"),
    (ONE_HOLDER, "Queues listed as the lock was given"),
    (GUARDED_WRITE, "Guarded writes that landed"),
    (LOST_UPDATE, "Updates of the counter"),
];
const MAX_ROWS: usize = 100;

/// The rules share one pass, so they are one [`Check`] with several names.
struct Lock;

impl Check for Lock {
    fn name(&self) -> &'static str {
        MODEL.name
    }

    fn check(&self, history: &History, _: &Options) -> Analysis {
        let mut analysis = Analysis::new(MODEL.name, "safe under its lock", history);
        let mut acts = Vec::with_capacity(history.operations().len());
        for (position, operation) in (0..).zip(history.operations()) {
            let Some(act) = Act::read(history, position, operation) else {
                let why = format!("event {} is no operation on a lock", operation.index);
                return Stopped::Malformed(why).unsettle(analysis);
            };
            acts.push(act);
        }
        let (evidence, mut findings) = (Evidence::new(&acts), Findings::default());
        let lost = evidence.judge(&mut findings);
        let holds = holds(history, &acts);
        let overlaps = overlaps(&holds);
        let was_revoked_meanwhile = |lock: &&Act<'_>| {
            let revocation = evidence.revocations.get(&lock.call.lease);
            let span = lock.operation.call..lock.operation.ret;
            lock.verb == Verb::Lock && revocation.is_some_and(|it| span.contains(&it.operation.ret))
        };
        let stopped = acts.iter().filter(|act| act.was_stopped(history)).count();
        let facts = [
            ("holds", holds.len()),
            ("overlapping_holds", overlaps.len()),
            ("stopped_updates", stopped),
            ("lost_updates", lost),
            (
                "revoked_waiters",
                acts.iter().filter(was_revoked_meanwhile).count(),
            ),
        ];
        analysis.add_facts(facts);
        if holds.is_empty() {
            analysis = analysis.unsettled("the lock was never given");
        } else {
            analysis.notes.push(format!(
                "{} of {} began while another client believed that it had the lock. Guards stopped \
                 {}, and {lost} overwrote another.",
                overlaps.len(),
                counted(holds.len() as u64, "hold"),
                counted(stopped as u64, "update"),
            ));
        }
        if !overlaps.is_empty() {
            analysis.tables.push(table(&overlaps, &evidence));
        }
        findings.conclude(Ok(()), analysis, history, &RULES, deed)
    }
}

fn table(overlaps: &[[&Hold<'_>; 2]], evidence: &Evidence<'_>) -> Table {
    let time = |time: Option<u64>| time.map(seconds).unwrap_or_default();
    let row = |[earlier, later]: &[&Hold<'_>; 2]| {
        let revocation = evidence.revocations.get(&earlier.lock.call.lease);
        let was_revoked =
            revocation.is_some_and(|it| it.reply.revision <= later.lock.reply.revision);
        vec![
            earlier.lock.call.lease.to_string(),
            time(earlier.lock.operation.completion_time()),
            time(earlier.last.operation.time()),
            if was_revoked { "yes" } else { "no" }.to_owned(),
            later.lock.call.lease.to_string(),
            time(later.lock.operation.completion_time()),
        ]
    };
    let rows: Vec<_> = overlaps.iter().take(MAX_ROWS).map(row).collect();
    let columns = [
        "Lease",
        "Given the lock",
        "Still using it",
        "Revoked by a client",
        "Next lease",
        "Given it too",
    ];
    Table {
        title: format!("Overlapping holders ({} of {})", rows.len(), overlaps.len()),
        columns: columns.map(String::from).into(),
        rows,
    }
}
