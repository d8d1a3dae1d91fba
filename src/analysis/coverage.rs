//! Which states a run reached, as far as a stock program shows them.
//!
//! A state is a kind of log line or of client error, with one kind of fault that was in force.
//! Words with digits are left out, so states that differ only in nodes, terms or times are one.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use flate2::Crc;
use itertools::Itertools;
use serde::Serialize;

use crate::history::{History, periods};
use crate::store::Ending;
use crate::store::hunt::{Entry, State};
use crate::store::logs::{self, StoredLog};

/// A line says what kind it is near its beginning, and may go on to list anything.
const WORDS: usize = 16;
/// Coverage is given at so many times.
const POINTS: u64 = 10;

/// How many states had been reached at some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Coverage {
    /// The time since the hunt began.
    pub after_ms: u64,
    /// The states that its runs had reached.
    pub states: usize,
}

/// The states of the run in `folder`. A log that cannot be read has none.
pub fn states(folder: &Path, history: &History, ending: &Ending) -> BTreeSet<State> {
    let (periods, mut states) = (periods(history), BTreeSet::new());
    let mut add = |time: Option<u64>, text: &[u8]| {
        let begun = periods.partition_point(|period| period.time <= time);
        let faults = &periods[begun.saturating_sub(1)].faults.active;
        let kinds = faults.iter().filter_map(|step| step.split(' ').next());
        let kinds = kinds.pad_using(1, |_| "");
        states.extend(kinds.map(|kind| state(text, kind)));
    };
    for operation in history.operations() {
        if let Some(error) = history.error(operation) {
            add(operation.completion_time(), error.as_bytes());
        }
    }
    let zero = ending.time_zero.as_ref();
    let zero = zero.and_then(|time| time.parse::<jiff::Timestamp>().ok());
    let on_clock = |micros: i64| u64::try_from((micros - zero?.as_microsecond()) * 1000).ok();
    let paths = logs::list(folder).unwrap_or_default();
    for log in paths.iter().flat_map(|path| StoredLog::read(path)) {
        log.lines()
            .for_each(|(time, text)| add(time.and_then(on_clock), text));
    }
    states
}

/// A checksum is the same in every build, so that shards can be added up.
fn state(text: &[u8], fault: &str) -> State {
    let mut checksum = Crc::new();
    let words = text.split(|byte| !byte.is_ascii_alphanumeric());
    let is_plain = |word: &&[u8]| !word.is_empty() && !word.iter().any(u8::is_ascii_digit);
    let words = words.filter(is_plain).take(WORDS);
    (words.chain([fault.as_bytes()])).for_each(|word| checksum.update(word));
    checksum.sum()
}

/// The states that the runs had reached after each tenth of their time. Shards count as if they
/// had begun together.
pub(super) fn over_time(entries: &[Entry]) -> Vec<Coverage> {
    let end = entries.iter().map(|entry| entry.ended_ms).max();
    let times = end.into_iter().cartesian_product(1..=POINTS);
    let point = |(end, part): (u64, u64)| {
        let after_ms = end - end / POINTS * (POINTS - part);
        let ended = entries.iter().filter(|entry| entry.ended_ms <= after_ms);
        let states: HashSet<_> = ended.flat_map(|entry| &entry.new_states).collect();
        Coverage {
            after_ms,
            states: states.len(),
        }
    };
    let has_states = entries.iter().any(|entry| !entry.new_states.is_empty());
    times.filter(|_| has_states).map(point).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_one_state_if_only_their_nodes_and_numbers_differ() {
        let leader = state(b"17:09:01 69d88a3f n1 became leader at term 2", "kill");
        let other_node = b"17:11:48 79c4fb06 n3 became leader at term 14";
        assert_eq!(leader, state(other_node, "kill"));
        assert_ne!(leader, state(other_node, "pause"));
        let follower = b"17:09:01 69d88a3f n1 became follower at term 2";
        assert_ne!(leader, state(follower, "kill"));
    }

    #[test]
    fn a_state_that_two_shards_reached_counts_once_from_the_earlier() {
        let runs = [(900, vec![1, 2, 3]), (100, vec![1]), (1000, vec![])];
        let entries = runs.map(|(ended_ms, new_states)| Entry {
            ended_ms,
            new_states,
            ..Entry::default()
        });
        let counts = over_time(&entries).into_iter().map(|it| it.states);
        assert_eq!(counts.collect_vec(), [1, 1, 1, 1, 1, 1, 1, 1, 3, 3]);
    }
}
