//! A timer that is right to microseconds, where tokio's rounds up to a millisecond.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::time::Instant;

pub(super) struct Timer {
    timer: TimerFd,
    /// A timerfd reads like a pipe that gets eight bytes at each expiry.
    expiries: Receiver,
}

impl Timer {
    pub(super) fn new() -> Result<Timer> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags).context("cannot make a timer")?;
        let expiries = Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?;
        Ok(Timer { timer, expiries })
    }

    pub(super) async fn sleep_until(&mut self, moment: Instant) {
        // Zero would disarm it. Setting it forgets the expiry of a sleep that was given up.
        let left = moment
            .duration_since(Instant::now())
            .max(Duration::from_nanos(1));
        let armed = self
            .timer
            .set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty());
        armed.expect("a timerfd takes any positive duration");
        self.expiries
            .read_u64()
            .await
            .expect("an armed timerfd can be read");
    }
}
