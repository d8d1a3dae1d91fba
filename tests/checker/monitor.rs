//! The monitor behind `--fail-fast`.

use netsplit::check::Monitor;
use netsplit::history::Event;

use crate::agreement::corrupted;
use crate::simulator::{Flaw, Shape};
use crate::{analyse, brute, build, events};

/// After how many events a monitor that looks every `period` events raises the alarm.
fn alarm(events: &[Event], period: usize) -> Option<usize> {
    let mut monitor = Monitor::new();
    let mut seen = 0;
    events.chunks(period).find_map(|chunk| {
        chunk.iter().for_each(|event| monitor.push(event));
        seen += chunk.len();
        monitor.violated().then_some(seen)
    })
}

#[test]
fn it_fires_exactly_when_the_events_so_far_have_no_order() {
    for seed in 0..400 {
        let events = corrupted(seed, 12);
        let first = (1..=events.len())
            .find(|&length| !brute::is_linearizable(&build(&events[..length]), |_| true));
        assert_eq!(alarm(&events, 1), first, "seed {seed}");
    }
}

#[test]
fn it_catches_a_violation_deep_in_a_run_and_stays_quiet_without_one() {
    for values in [None, Some(5)] {
        let shape = Shape::new(5000, 10, 100, values);
        assert_eq!(alarm(&events(shape), 500), None);
        let events = events(Shape {
            flaw: Some(Flaw::Stale),
            ..shape
        });
        let impossible = *analyse(&build(&events)).witness.unwrap().last().unwrap() as usize;
        assert_eq!(
            alarm(&events, 500),
            Some((impossible + 2).next_multiple_of(500))
        );
    }
}
