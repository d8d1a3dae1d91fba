//! The set as a model with one check, which counts the elements by their fates.

use std::collections::BTreeSet;

use super::elements::{Element, Fate, follow};
use super::explain::{self, evidence};
use super::sets::{Ending, Sets, belongs, is_add, is_answered_read};
use crate::check::pace::Pace;
use crate::check::words::seconds;
use crate::check::{
    Access, Analysis, Check, Incremental, Model, Options, Recovery, Table, ViolationKind,
};
use crate::history::{Function, History, Outcome, counted};

pub const MODEL: Model = Model {
    name: "set",
    levels: &["eventual", "linearizable"],
    alike_rules: &[ViolationKind::MISSED_WRITE],
    judges_compactions: false,
    recognises: |history| {
        history.names().any(is_add) && history.operations().iter().all(|op| belongs(history, op))
    },
    checks: |promised| {
        let level = promised.consistency.as_deref();
        vec![Box::new(SetCheck {
            stale_reads_allowed: level
                .map_or(promised.stale_reads_allowed, |level| level == "eventual"),
            recovery: promised.recovery,
        })]
    },
    access: |_, operation| Access {
        observes: operation.function == Function::Read,
        changes: operation.function != Function::Read,
    },
};

/// The most lost elements that are listed one by one.
const MAX_LISTED: usize = 20;

/// The fates of an element that some read lacked, although it is not known to be lost.
const STALE: &[Fate] = &[Fate::Stale, Fate::Uneven, Fate::Doubtful];

#[derive(Clone, Copy)]
struct SetCheck {
    stale_reads_allowed: bool,
    recovery: Recovery,
}

impl SetCheck {
    /// The fates that are violations, the gravest first, each with the claim that it refutes.
    fn forbidden(self) -> impl Iterator<Item = (&'static [Fate], &'static str)> {
        let always: [(&[Fate], _); 4] = [
            (&[Fate::Lost], "durable"),
            (&[Fate::Diverged], "durable on every node"),
            (&[Fate::NeverAdded], "limited to what was added"),
            (&[Fate::AddFailed], "limited to what was added"),
        ];
        always
            .into_iter()
            .chain((!self.stale_reads_allowed).then_some((STALE, "up to date")))
    }

    fn forbids(self, fate: Fate) -> bool {
        self.forbidden().any(|(fates, _)| fates.contains(&fate))
    }
}

impl Check for SetCheck {
    fn name(&self) -> &'static str {
        "set"
    }

    fn check(&self, history: &History, _: &Options) -> Analysis {
        let claim = if self.stale_reads_allowed {
            "durable"
        } else {
            "durable and up to date"
        };
        let mut analysis = Analysis::new(MODEL.name, claim, history);
        let mut sets = Sets::default();
        for (position, operation) in history.operations().iter().enumerate() {
            if !belongs(history, operation) {
                return analysis
                    .unsettled("a set has only add, and read that returns a collection");
            }
            sets.entry(operation.key).or_default().push(position);
        }
        let ending = Ending::new(history, self.recovery);
        let (mut elements, mut never_read) = (Vec::new(), 0);
        analysis.keys.total = sets.len() as u64;
        for positions in sets.values() {
            let set = follow(history, positions, &ending);
            analysis.keys.affected +=
                u64::from(set.iter().any(|element| self.forbids(element.fate)));
            let was_read = positions
                .iter()
                .any(|&at| is_answered_read(&history.operations()[at]));
            never_read += u64::from(!was_read && count(&set, &[Fate::Unread]) > 0);
            elements.extend(set);
        }
        summarise(history, &elements, &mut analysis);
        for (fates, claim) in self.forbidden() {
            let shown = with_fate(&elements, fates)
                .filter_map(|element| Some((element, evidence(element)?)));
            if let Some((element, read)) = shown.min_by_key(|(_, read)| read.ret) {
                analysis.claim = claim.to_owned();
                let alike = count(&elements, fates);
                return analysis.with_violation(explain::violation(history, element, read, alike));
            }
        }
        let uneven = count(&elements, &[Fate::Uneven]);
        if uneven > 0
            && matches!(
                self.recovery,
                Recovery::Finished {
                    caught_up_to: None,
                    ..
                }
            )
        {
            return analysis.unsettled(format!(
                "the nodes' final reads disagree on {}, and nothing shows whether the nodes that \
                 lack them would have caught up",
                counted(uneven, "element")
            ));
        }
        let unread = count(&elements, &[Fate::Unread]);
        match count(&elements, &[Fate::Doubtful]) {
            0 if elements.iter().all(|element| element.last_seen.is_none()) => {
                analysis.unsettled("no read returned any element, so nothing was tested")
            }
            0 if never_read > 0 => analysis.unsettled(format!(
                "no read succeeded on {}",
                counted(never_read, "set")
            )),
            0 if 2 * unread > elements.len() as u64 => analysis.unsettled(format!(
                "{unread} of {} were not read after their adds",
                counted(elements.len() as u64, "element")
            )),
            0 => analysis,
            doubtful => analysis.unsettled(format!(
                "the last reads lack {}, but not every node was read after the last add and the \
                 last fault, so those reads may only be stale",
                counted(doubtful, "element")
            )),
        }
    }

    fn monitor(&self) -> Option<Box<dyn Incremental>> {
        Some(Box::new(SetMonitor {
            check: *self,
            sets: Sets::default(),
            changed: BTreeSet::new(),
            pace: Pace::default(),
        }))
    }
}

fn with_fate<'a, 'b>(
    elements: &'a [Element<'b>],
    fates: &'a [Fate],
) -> impl Iterator<Item = &'a Element<'b>> {
    elements
        .iter()
        .filter(|element| fates.contains(&element.fate))
}

fn count(elements: &[Element], fates: &[Fate]) -> u64 {
    with_fate(elements, fates).count() as u64
}

/// Adds the counts as facts, as a sentence and as tables.
fn summarise(history: &History, elements: &[Element], analysis: &mut Analysis) {
    let counts = [
        ("kept", "kept", &[Fate::Kept][..]),
        ("lost", "lost", &[Fate::Lost]),
        ("diverged", "lost on some nodes", &[Fate::Diverged]),
        ("stale", "stale", STALE),
        ("never_added", "never added", &[Fate::NeverAdded]),
        (
            "failed_but_present",
            "present although the add failed",
            &[Fate::AddFailed],
        ),
        ("unread", "not read after the add", &[Fate::Unread]),
    ]
    .map(|(fact, words, fates)| (fact, words, count(elements, fates)));
    analysis
        .facts
        .extend(counts.map(|(fact, _, count)| (fact.to_owned(), count.into())));
    let phrases = counts.map(|(_, words, count)| format!("{count} {words}"));
    analysis
        .notes
        .push(format!("Elements: {}.", phrases.join(", ")));
    let uneven = count(elements, &[Fate::Uneven]);
    if uneven > 0 {
        analysis.notes.push(format!(
            "The nodes' final reads disagree on {}, counted as stale because some node has each.",
            counted(uneven, "element")
        ));
    }
    analysis.tables.push(Table {
        title: "Elements".to_owned(),
        columns: ["Fate", "Elements"].map(String::from).into(),
        rows: counts
            .map(|(_, words, count)| vec![words.to_owned(), count.to_string()])
            .into(),
    });
    let row = |element: &Element| {
        let add = element.add?;
        let is_acknowledged = add.outcome == Outcome::Ok;
        let time = add
            .completion_time()
            .filter(|_| is_acknowledged)
            .map(seconds);
        Some(vec![
            explain::show(element),
            history
                .key(add)
                .map(|_| history.show(add.key))
                .unwrap_or_default(),
            add.index.to_string(),
            history.node(add).unwrap_or_default().to_owned(),
            time.unwrap_or_else(|| {
                if is_acknowledged {
                    "yes"
                } else {
                    "no, but it was read"
                }
                .to_owned()
            }),
            element.lasting_miss?.index.to_string(),
        ])
    };
    let rows: Vec<_> = with_fate(elements, &[Fate::Lost])
        .filter_map(row)
        .take(MAX_LISTED)
        .collect();
    if !rows.is_empty() {
        let columns = [
            "Element",
            "Set",
            "Added at event",
            "Node",
            "Acknowledged",
            "Missing from event",
        ];
        analysis.tables.push(Table {
            title: format!(
                "Lost elements ({} of {})",
                rows.len(),
                count(elements, &[Fate::Lost])
            ),
            columns: columns.map(String::from).into(),
            rows,
        });
    }
}

/// Follows again the sets that have changed.
struct SetMonitor {
    check: SetCheck,
    sets: Sets,
    /// Their positions in `sets`.
    changed: BTreeSet<usize>,
    pace: Pace,
}

impl Incremental for SetMonitor {
    fn update(&mut self, history: &History, position: usize) {
        let operation = &history.operations()[position];
        let set = self.sets.entry(operation.key);
        if is_answered_read(operation) || operation.outcome == Outcome::Fail {
            self.changed.insert(set.index());
        }
        if operation.outcome == Outcome::Open {
            set.or_default().push(position);
        }
    }

    fn violated(&mut self, history: &History) -> bool {
        self.pace.when_due(|| {
            let mut changed = std::mem::take(&mut self.changed).into_iter();
            changed.any(|set| {
                follow(history, &self.sets[set], &Ending::OPEN)
                    .iter()
                    .any(|element| self.check.forbids(element.fate))
            })
        })
    }
}
