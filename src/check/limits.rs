//! The limits of time and memory on a check that needs no search.

use std::time::{Duration, Instant};

use super::options::Options;
use super::stopped::Stopped;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    began: Instant,
    timeout: Duration,
    memory: usize,
}

impl Limits {
    pub fn start(options: &Options) -> Limits {
        Limits {
            began: Instant::now(),
            timeout: options.timeout,
            memory: options.memory,
        }
    }

    pub fn check_time(self) -> Result<(), Stopped> {
        if self.began.elapsed() < self.timeout {
            return Ok(());
        }
        Err(Stopped::Undecided(format!(
            "the time limit of {:?} ran out",
            self.timeout
        )))
    }

    pub fn check_memory(self, bytes: usize) -> Result<(), Stopped> {
        if bytes <= self.memory {
            return Ok(());
        }
        Err(Stopped::Undecided(format!(
            "the memory limit of {} MiB ran out",
            self.memory >> 20
        )))
    }
}
