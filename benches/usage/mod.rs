//! The memory, descriptors and CPU time that a command uses while it runs.

// Each benchmark reads some of the fields.
#![allow(dead_code)]

use std::time::Duration;
use std::{fs, thread};

use itertools::Itertools;
use serde_json::Value;

use crate::support::Place;
use crate::support::processes::Running;
use crate::support::sample::median;

const ANSWER: &str = "answer.json";

/// What the process that does a command's work has used, and the CPU time of those under it.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub own_ticks: f64,
    pub other_ticks: f64,
    pub megabytes: f64,
    pub peak_megabytes: f64,
    pub descriptors: usize,
}

/// Runs a command, and samples its usage ten times a second.
pub fn watched(place: &Place, args: &str) -> (Value, Vec<Usage>) {
    let mut command = place.command(&format!("{args} --json"));
    // Nothing reads a pipe until the end, so a long answer would wait in it for ever.
    command.stdout(fs::File::create(place.path(ANSWER)).unwrap());
    let running = Running::start(command);
    let read = |pid: &u32, file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
    let ticks = |pid: &u32| {
        Some(
            read(pid, "stat")?
                .rsplit(") ")
                .next()?
                .split(' ')
                .skip(11)
                .take(2)
                .flat_map(str::parse::<f64>)
                .sum::<f64>(),
        )
    };
    let sample = || {
        let runner = &running.runner()?;
        let mut others = running.descendants();
        others.retain(|pid| pid != runner);
        let status = read(runner, "status")?;
        let megabytes = |name| {
            Some(
                status
                    .split(name)
                    .nth(1)?
                    .split_whitespace()
                    .next()?
                    .parse::<f64>()
                    .ok()?
                    * 1024.0
                    / 1e6,
            )
        };
        Some(Usage {
            own_ticks: ticks(runner)?,
            other_ticks: others.iter().filter_map(ticks).sum(),
            megabytes: megabytes("VmRSS:")?,
            peak_megabytes: megabytes("VmHWM:")?,
            descriptors: fs::read_dir(format!("/proc/{runner}/fd")).ok()?.count(),
        })
    };
    let pause = || thread::sleep(Duration::from_millis(100));
    let samples = std::iter::repeat_with(|| (pause(), sample()).1)
        .map_while(|usage| usage)
        .collect();
    running.wait();
    (place.read(ANSWER).parse().unwrap(), samples)
}

/// The median of each fifth of the samples.
pub fn fifths(usage: &[Usage], of: fn(&Usage) -> f64) -> String {
    usage
        .chunks(usage.len().div_ceil(5))
        .map(|part| format!("{:.1}", median(part.iter().map(of))))
        .join(", ")
}
