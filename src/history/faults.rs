//! The nemesis's notes as a sequence of periods, each with one set of faults in force.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{FaultState, History, Note, Operation};

/// A stretch of a history in which the faults did not change.
#[derive(Clone, Debug, Default)]
pub struct Period {
    /// What was in force.
    pub faults: FaultState,
    /// When it began, in nanoseconds.
    pub time: Option<u64>,
    /// Where it began among the events.
    pub(crate) position: u32,
}

/// The periods of a history, in order. The first has no fault and begins with the history.
pub fn periods(history: &History) -> Vec<Period> {
    let mut periods = vec![Period {
        time: Some(0),
        ..Period::default()
    }];
    let mut jepsen = Jepsen {
        kills: history.notes().iter().any(|note| note.f == "kill"),
        ..Jepsen::default()
    };
    let mut previous = "";
    for note in history.notes() {
        let recorded = note.fault_state();
        // Jepsen notes each fault twice, and only the second time says what it did.
        let is_echo = recorded.is_none() && note.f == previous && periods.len() > 1;
        previous = if is_echo { "" } else { &note.f };
        let faults = recorded.unwrap_or_else(|| jepsen.after(note));
        let last = periods.last_mut().expect("there is always a first period");
        if is_echo {
            last.faults = faults;
        } else if faults.active != last.faults.active || faults.cut != last.faults.cut {
            periods.push(Period {
                faults,
                time: note.time,
                position: note.position,
            });
        }
    }
    periods
}

/// The last of `periods` in which an operation was open and a fault in force, if there is one.
pub fn faulty_period<'a>(periods: &'a [Period], operation: &Operation) -> Option<&'a Period> {
    let begun = |position| periods.partition_point(|period| period.position < position);
    periods[begun(operation.call).saturating_sub(1)..begun(operation.ret)]
        .iter()
        .rfind(|period| !period.faults.active.is_empty())
}

/// Follows a Jepsen nemesis by the names that its stock faults have.
#[derive(Default)]
struct Jepsen {
    /// Beside `kill`, `start` means a restart and not the start of a fault.
    kills: bool,
    active: BTreeMap<String, FaultState>,
}

impl Jepsen {
    fn after(&mut self, note: &Note) -> FaultState {
        let (verb, kind) = note.f.split_once('-').unwrap_or((&note.f, "fault"));
        let (begins, kind) = match verb {
            "start" if self.kills && kind == "fault" => (false, "kill"),
            "start" => (true, kind),
            "stop" | "heal" => (false, kind),
            "kill" | "pause" => (true, verb),
            "resume" => (false, "pause"),
            // Nothing says when an unknown fault ends, so the next one replaces it.
            _ => (true, "other"),
        };
        if begins {
            self.active.insert(kind.to_owned(), Jepsen::fault(note));
        } else if self.active.remove(kind).is_none() && kind == "fault" {
            self.active.clear();
        }
        let mut state = FaultState::default();
        for fault in self.active.values().cloned() {
            state.active.push(fault.step);
            state.cut.extend(fault.cut);
        }
        state
    }

    fn fault(note: &Note) -> FaultState {
        let step = match &note.value {
            serde_json::Value::Null => note.f.clone(),
            serde_json::Value::String(text) => format!("{}: {text}", note.f),
            value => format!("{}: {value}", note.f),
        };
        // A partition's value is `[:isolated grudge]`, which lists whom each node does not hear.
        let grudge =
            BTreeMap::<String, Vec<String>>::deserialize(&note.value[1]).unwrap_or_default();
        let mut cut = BTreeMap::<_, Vec<_>>::new();
        for (receiver, senders) in grudge {
            for sender in senders {
                cut.entry(sender).or_default().push(receiver.clone());
            }
        }
        FaultState {
            step,
            cut,
            ..FaultState::default()
        }
    }
}
