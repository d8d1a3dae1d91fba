//! Turns a cycle or a case into a proof in words.

use foldhash::HashSet;

use super::anomaly::{Anomaly, Order, Shape};
use super::cycles::Cycle;
use super::graph::Kind;
use super::reads::Case;
use super::transactions::{Action, Append, Step, Transactions};
use super::verify::{self, Dependency, Reason, Sighting};
use crate::check::violation::{Edge, Violation, ViolationKind};
use crate::history::{Outcome, excerpt};

/// What an anomaly is, to follow its name.
fn meaning(anomaly: Anomaly) -> String {
    let plain = match anomaly {
        Anomaly::NeverWritten => "a read returned an element that nothing appended",
        Anomaly::DuplicateElements => "a read returned an element twice",
        Anomaly::AbortedRead => "a read returned an element of a transaction that failed",
        Anomaly::DirtyUpdate => "a transaction committed on top of one that failed",
        Anomaly::IntermediateRead => "a read returned only part of another transaction's appends",
        Anomaly::FutureRead => "a transaction read its own append before making it",
        Anomaly::IncompatibleOrder => "the reads of a key fit no single order of its appends",
        Anomaly::Internal => "a read disagrees with its own transaction's earlier steps",
        Anomaly::LostUpdate => "two transactions read the same list and both appended to it",
        Anomaly::Cycle(order, shape) => {
            let shape = match shape {
                Shape::G0 => "the order of appends",
                Shape::G1c => "appends and the reads that saw them",
                Shape::Single => "one read that missed an append",
                Shape::Nonadjacent => "reads that missed appends, no two of them in a row",
                Shape::G2 => "reads that missed appends, two of them in a row",
            };
            let order = match order {
                Order::Data => "",
                Order::Process => ", given the order within each process",
                Order::Realtime => ", given the order in real time",
            };
            return format!("transactions form a cycle through {shape}{order}");
        }
    };
    plain.to_owned()
}

fn violation(
    all: &Transactions<'_>,
    anomaly: Anomaly,
    explanation: String,
    witness: &[u32],
    keys: &HashSet<u32>,
) -> Violation {
    let lines = witness
        .iter()
        .map(|&at| all.line(at, |key| keys.contains(&key)));
    let summary = format!("{}: {}.", anomaly.name(), meaning(anomaly));
    let kind = ViolationKind::rule(anomaly.name());
    Violation::new(all.history, kind, summary, explanation, lines.collect())
}

pub(super) fn case(all: &Transactions<'_>, anomaly: Anomaly, case: Case) -> Violation {
    let keys = HashSet::from_iter([case.key]);
    Violation {
        key: Some(all.keys[case.key as usize].name.to_json()),
        ..violation(all, anomaly, case.explanation, &case.witness, &keys)
    }
}

/// The proof of a cycle, unless the history does not bear out each of its edges.
pub(super) fn cycle<'a>(
    all: &Transactions<'a>,
    anomaly: Anomaly,
    cycle: Cycle,
) -> Option<Violation> {
    let links = links(all, cycle)?;
    let dependency = |link: &Link<'a>| Dependency {
        from: all.operation(link.from),
        to: all.operation(link.to),
        reason: link.reason,
        seen: seen(all, link.to).map(|(sighting, _)| sighting),
    };
    if !verify::is_cycle(all.history, links.iter().map(dependency)) {
        return None;
    }

    let on_cycle = links.iter().map(|link| link.from);
    let mut listed: HashSet<u32> = on_cycle.clone().collect();
    let readers = links
        .iter()
        .flat_map(|link| [link.reader, seen(all, link.to).map(|(_, reader)| reader)]);
    let witness: Vec<u32> = readers
        .flatten()
        .filter(|&at| listed.insert(at))
        .chain(on_cycle)
        .collect();
    let keys = links.iter().filter_map(|link| link.key).collect();
    let explanation = format!(
        "Each of {} transactions must come before the next, and the last before the first, so no \
         order of them explains what was read.",
        links.len()
    );
    let edge = |link: Link<'a>| {
        let dependency = dependency(&link);
        let mut sentence = link.sentence;
        if let Some(seen) = dependency.seen {
            sentence += &format!(
                " The outcome of {} is unknown, but it committed, since T{} read its {} in key {}.",
                all.name(link.to),
                seen.reader.index,
                all.history.show(seen.element),
                excerpt(&seen.key.to_string()),
            );
        }
        Edge {
            from: dependency.from.index,
            to: dependency.to.index,
            label: label(link.reason).to_owned(),
            sentence,
        }
    };
    let last_key = links.iter().rev().find_map(|link| link.key);
    Some(Violation {
        key: last_key.map(|key| all.keys[key as usize].name.to_json()),
        edges: links.into_iter().map(edge).collect(),
        ..violation(all, anomaly, explanation, &witness, &keys)
    })
}

fn label(reason: Reason<'_>) -> &'static str {
    match reason {
        Reason::WriteWrite { .. } => "ww",
        Reason::WriteRead { .. } => "wr",
        Reason::ReadWrite { .. } => "rw",
        Reason::Process => "process",
        Reason::Realtime => "realtime",
    }
}

/// An edge with the steps that force it.
struct Link<'a> {
    from: u32,
    to: u32,
    reason: Reason<'a>,
    sentence: String,
    key: Option<u32>,
    /// The transaction whose read shows the order of two appends.
    reader: Option<u32>,
}

/// The cycle's edges, ending with that of the read most likely to be at fault. A run of edges along
/// one key's appends, one process or real time becomes one edge.
fn links<'a>(all: &Transactions<'a>, mut cycle: Cycle) -> Option<Vec<Link<'a>>> {
    let blame = |at: &usize| {
        (
            cycle[*at].1 == Kind::ReadWrite,
            cycle[*at].1 != cycle[(at + 1) % cycle.len()].1,
            cycle[*at].0,
        )
    };
    let last = (0..cycle.len()).max_by_key(blame)?;
    cycle.rotate_left(last + 1);
    let node = |at: usize| cycle[at % cycle.len()].0;
    let (mut links, mut at) = (Vec::with_capacity(cycle.len()), 0);
    while let Some(&(from, kind)) = cycle.get(at) {
        let mut link = link_between(all, from, node(at + 1), kind)?;
        at += 1;
        while !matches!(kind, Kind::WriteRead | Kind::ReadWrite)
            && cycle.get(at).is_some_and(|next| next.1 == kind)
            && node(at + 1) != from
            && let Some(longer) = link_between(all, from, node(at + 1), kind)
        {
            (link, at) = (longer, at + 1);
        }
        links.push(link);
    }
    Some(links)
}

fn link_between<'a>(all: &Transactions<'a>, from: u32, to: u32, kind: Kind) -> Option<Link<'a>> {
    let (earlier, later) = (all.name(from), all.name(to));
    let operation = all.operation(from);
    let (reason, sentence) = match kind {
        Kind::Process => (
            Reason::Process,
            format!(
                "Process {} ran {earlier} before {later}.",
                operation.process
            ),
        ),
        Kind::Realtime => {
            let end = operation.completion_index()?;
            (
                Reason::Realtime,
                format!("{earlier} was acknowledged at event {end}, before {later} began."),
            )
        }
        _ => {
            let mut steps = all.steps(to).to_vec();
            steps.sort_by_key(|step| step.key);
            return all.steps(from).iter().find_map(|&first| {
                let from_key = &steps[steps.partition_point(|step| step.key < first.key)..];
                let mut seconds = from_key.iter().take_while(|step| step.key == first.key);
                seconds
                    .find_map(|second| link_by_steps(all, (from, first), (to, second.action), kind))
            });
        }
    };
    Some(Link {
        from,
        to,
        reason,
        sentence,
        key: None,
        reader: None,
    })
}

/// The link of this kind that two steps on one key force, if they do.
fn link_by_steps<'a>(
    all: &Transactions<'a>,
    (from, first): (u32, Step),
    (to, second): (u32, Action),
    kind: Kind,
) -> Option<Link<'a>> {
    let key = &all.keys[first.key as usize];
    let show = |append: &Append| all.history.show(append.element);
    let mut reader = None;
    let (reason, sentence) = match (kind, first.action, second) {
        (Kind::WriteWrite, Action::Append(earlier), Action::Append(later)) if key.ordered => {
            let (earlier, later) = (all.append(earlier)?, all.append(later)?);
            if earlier.position >= later.position {
                return None;
            }
            let witness = *reader.insert(all.reader(later).or(all.reader(earlier))?);
            let sighting = Sighting {
                reader: all.operation(witness),
                key: key.name,
                element: earlier.element,
            };
            let sentence = format!(
                "{} appended {one} to {} before {} appended {other}, since {} read {one} {} {other}.",
                all.name(from),
                all.key_name(first.key),
                all.name(to),
                all.name(witness),
                if all.reader(later).is_some() {
                    "ahead of"
                } else {
                    "without"
                },
                one = show(earlier),
                other = show(later),
            );
            (
                Reason::WriteWrite {
                    earlier: sighting,
                    later: later.element,
                },
                sentence,
            )
        }
        (Kind::WriteRead, Action::Append(number), Action::Read(read)) => {
            let element = all
                .entries(read)
                .last()
                .filter(|last| last.append == number)?
                .element;
            let sentence = format!(
                "{} appended {} to {}, and {} read it.",
                all.name(from),
                all.history.show(element),
                all.key_name(first.key),
                all.name(to),
            );
            (
                Reason::WriteRead {
                    key: key.name,
                    element,
                },
                sentence,
            )
        }
        (Kind::ReadWrite, Action::Read(read), Action::Append(number)) if key.ordered => {
            let missed = all
                .append(number)
                .filter(|append| append.position >= read.length)?;
            let sentence = format!(
                "{} read {}, without the {} that {} appended.",
                all.name(from),
                all.read_text(read),
                show(missed),
                all.name(to),
            );
            (
                Reason::ReadWrite {
                    key: key.name,
                    element: missed.element,
                },
                sentence,
            )
        }
        _ => return None,
    };
    Some(Link {
        from,
        to,
        reason,
        sentence,
        key: Some(first.key),
        reader,
    })
}

/// For a transaction of unknown outcome, a read that shows that it committed, and the reader.
fn seen<'a>(all: &Transactions<'a>, transaction: u32) -> Option<(Sighting<'a>, u32)> {
    if all.operation(transaction).outcome == Outcome::Ok {
        return None;
    }
    all.steps(transaction).iter().find_map(|step| {
        let Action::Append(number) = step.action else {
            return None;
        };
        let (append, key) = (all.append(number)?, all.keys[step.key as usize].name);
        let reader = all.reader(append)?;
        Some((
            Sighting {
                reader: all.operation(reader),
                key,
                element: append.element,
            },
            reader,
        ))
    })
}
