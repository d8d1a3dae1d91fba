//! What becomes of each call that changes a volume: it is carried out, failed or made to wait.
//!
//! A call that waits is parked with its reply, so that the volume goes on answering others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fuser::Errno;

use super::calls::{
    Call, CrashAction, CrashPoint, DiskError, Firing, Loss, Moment, Selection, generalise,
};
use super::tree::{Result, Tree};
use crate::lab::process_table;

/// The answer to a call whose caller will not live to see it.
pub(super) const ABANDONED: Errno = Errno::EINTR;

/// How often parked calls are searched for callers that have been killed.
const KILL_CHECK: Duration = Duration::from_millis(5);

/// The longest that netsplit's own sync waits, since its thread has other work to do.
const OWN_DELAY: Duration = Duration::from_millis(1);

/// The most pairs of a call and a pattern that are counted.
const MAX_COUNTS: usize = 1024;

/// How long each sync takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Speed {
    #[default]
    Normal,
    Slow(Duration),
    Stalled,
}

/// Who made a call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    /// This process, which prepares the node's files and is spared the node's faults.
    Own,
    /// The kernel, writing back pages of a mapped file.
    Kernel,
    Thread(u32),
}

impl Caller {
    pub fn of(thread: u32) -> Caller {
        // SAFETY: signal 0 only asks whether the thread is one of this process's.
        let is_own =
            || unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread, 0) } == 0;
        match thread {
            0 => Caller::Kernel,
            _ if is_own() => Caller::Own,
            _ => Caller::Thread(thread),
        }
    }

    /// The kernel does not let a thread die before its call is answered.
    fn is_dying(self) -> bool {
        matches!(self, Caller::Thread(thread) if process_table::is_dying(thread))
    }
}

/// A call and its reply.
trait Work: Send {
    /// Does nothing the second time.
    fn perform(&mut self, tree: &mut Tree);
    /// Replies with `error` if there is one, and otherwise with the result.
    fn answer(self: Box<Self>, error: Option<Errno>);
}

struct Closures<P, A, T> {
    perform: Option<P>,
    result: Result<T>,
    answer: A,
}

impl<P, A, T: Send> Work for Closures<P, A, T>
where
    P: FnOnce(&mut Tree) -> Result<T> + Send,
    A: FnOnce(Result<T>) + Send,
{
    fn perform(&mut self, tree: &mut Tree) {
        if let Some(perform) = self.perform.take() {
            self.result = perform(tree);
        }
    }

    fn answer(self: Box<Self>, error: Option<Errno>) {
        (self.answer)(error.map_or(self.result, Err));
    }
}

struct Pending {
    work: Box<dyn Work>,
    caller: Caller,
    /// For a sync that has yet to be carried out, when it arrived.
    sync_since: Option<Instant>,
    /// The end of a crash point's stall.
    stalled_until: Option<Instant>,
    /// The crash point that fires once the call has been carried out.
    afterwards: Option<Firing>,
    /// Whether it was waiting when the power came back, and so belongs to the time before.
    is_abandoned: bool,
}

/// How many calls the node has made that a fault could choose, and how many the faults reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub calls: u64,
    pub delayed: u64,
    pub failed: u64,
}

pub(super) struct State {
    pub tree: Tree,
    /// While the power is off, what is to be lost.
    pub outage: Option<Loss>,
    pub speed: Speed,
    /// Each has a number, which is 1 more than the last one's.
    pub errors: Vec<(u64, DiskError, Selection)>,
    pub last_error: u64,
    /// The numbers of the errors that calls have met.
    pub errors_met: BTreeSet<u64>,
    /// Its `nth` counts down.
    pub crash_point: Option<CrashPoint>,
    pub firing: Option<Firing>,
    pub counts: BTreeMap<(Call, String), u64>,
    pub effects: Effects,
    /// How many of this process's own syncs have been delayed.
    pub probes: u64,
    pub is_closed: bool,
    parked: Vec<Pending>,
}

pub(super) struct Disk {
    state: Mutex<State>,
    changed: Condvar,
}

impl From<DiskError> for Errno {
    fn from(error: DiskError) -> Errno {
        match error {
            DiskError::Io => Errno::EIO,
            DiskError::NoSpace => Errno::ENOSPC,
        }
    }
}

impl Disk {
    pub fn new(tree: Tree) -> Disk {
        let state = State {
            tree,
            outage: None,
            speed: Speed::Normal,
            errors: Vec::new(),
            last_error: 0,
            errors_met: BTreeSet::new(),
            crash_point: None,
            firing: None,
            counts: BTreeMap::new(),
            effects: Effects::default(),
            probes: 0,
            is_closed: false,
            parked: Vec::new(),
        };
        Disk {
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state in a way that may end the wait of a parked call.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_one();
        result
    }

    /// Takes a call that changes the tree. `describe` gives its kind and paths, if it has a kind.
    pub fn submit<T: Send + 'static>(
        &self,
        caller: Caller,
        describe: impl FnOnce(&Tree) -> Option<(Call, Vec<PathBuf>)>,
        perform: impl FnOnce(&mut Tree) -> Result<T> + Send + 'static,
        answer: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let now = Instant::now();
        let mut state = self.lock();
        let described = describe(&state.tree);
        let is_sync = matches!(described, Some((Call::Sync, _)));
        let mut pending = Pending {
            work: Box::new(Closures {
                perform: Some(perform),
                result: Err(ABANDONED),
                answer,
            }),
            caller,
            sync_since: is_sync.then_some(now),
            stalled_until: None,
            afterwards: None,
            is_abandoned: false,
        };
        if let Some((call, paths)) = described
            && caller != Caller::Own
            && state.outage.is_none()
            && let Some(error) = state.apply_faults(&mut pending, call, &paths)
        {
            return pending.work.answer(Some(error));
        }
        if is_sync && state.speed != Speed::Normal {
            match caller {
                Caller::Own => state.probes += 1,
                _ => state.effects.delayed += 1,
            }
        }
        state.advance(pending, now, false);
        if !state.parked.is_empty() {
            self.changed.notify_one();
        }
    }

    /// Answers parked calls as they fall due, until the volume is closed.
    pub fn serve_parked(&self) {
        let mut state = self.lock();
        let mut next_check = Instant::now();
        loop {
            let now = Instant::now();
            let checks_kills = now >= next_check;
            if checks_kills {
                next_check = now + KILL_CHECK;
            }
            for pending in std::mem::take(&mut state.parked) {
                let is_dying = checks_kills && pending.caller.is_dying();
                state.advance(pending, now, is_dying);
            }
            if state.is_closed {
                return;
            }
            let dues = state.parked.iter().map(|pending| {
                let due = state.due(pending, now);
                due.map_or(next_check, |due| due.min(next_check))
            });
            let wait = dues.min().map_or(Duration::MAX, |due| {
                due.saturating_duration_since(Instant::now())
            });
            let waited = self.changed.wait_timeout(state, wait);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl State {
    /// How many calls are waiting.
    pub fn parked(&self) -> usize {
        self.parked.len()
    }

    /// Ends a power loss, and returns what it is to take.
    pub fn end_outage(&mut self) -> Option<Loss> {
        let loss = self.outage.take()?;
        for pending in &mut self.parked {
            pending.is_abandoned = pending.caller != Caller::Own;
        }
        Some(loss)
    }

    pub fn disarm(&mut self) {
        self.crash_point = None;
        self.parked.iter_mut().for_each(|it| it.afterwards = None);
    }

    pub fn end_stalls(&mut self) {
        self.parked
            .iter_mut()
            .for_each(|it| it.stalled_until = None);
    }

    /// Returns the error with which the call fails without taking effect.
    fn apply_faults(
        &mut self,
        pending: &mut Pending,
        call: Call,
        paths: &[PathBuf],
    ) -> Option<Errno> {
        self.effects.calls += 1;
        let key = (call, generalise(&paths[0]));
        if !key.1.is_empty() && (self.counts.len() < MAX_COUNTS || self.counts.contains_key(&key)) {
            *self.counts.entry(key).or_default() += 1;
        }
        let mut errors = self.errors.iter().rev();
        if let Some(&(number, error, _)) =
            errors.find(|(.., chosen)| chosen.choose(call, paths).is_some())
        {
            self.effects.failed += 1;
            self.errors_met.insert(number);
            return Some(error.into());
        }
        let point = self.crash_point.as_mut()?;
        let path = point.selection.choose(call, paths)?.clone();
        point.nth = point.nth.saturating_sub(1);
        let CrashPoint { action, moment, .. } = self.crash_point.take_if(|it| it.nth == 0)?;
        let firing = Firing { action, call, path };
        match moment {
            Moment::Before => self.fire(firing, pending),
            Moment::After => {
                pending.afterwards = Some(firing);
                None
            }
        }
    }

    fn fire(&mut self, firing: Firing, pending: &mut Pending) -> Option<Errno> {
        match self.firing.insert(firing).action {
            CrashAction::Stall(length) => pending.stalled_until = Some(Instant::now() + length),
            CrashAction::Fail(error) => {
                self.effects.failed += 1;
                return Some(error.into());
            }
            CrashAction::CutPower => self.outage = Some(Loss::Whole),
        }
        None
    }

    /// When the call may go on, unless it must wait for the state to change.
    fn due(&self, pending: &Pending, now: Instant) -> Option<Instant> {
        let synced = match (pending.caller, pending.sync_since, self.speed) {
            (Caller::Own, Some(since), Speed::Slow(_) | Speed::Stalled) => since + OWN_DELAY,
            (Caller::Own, ..) => now,
            _ if self.outage.is_some() => return None,
            (_, Some(_), Speed::Stalled) => return None,
            (_, Some(since), Speed::Slow(delay)) => since + delay,
            _ => now,
        };
        Some(synced.max(pending.stalled_until.unwrap_or(synced)))
    }

    /// Takes a call as far as it can go now, and parks it if that is not to its end.
    fn advance(&mut self, mut pending: Pending, now: Instant, is_dying: bool) {
        if pending.is_abandoned {
            return pending.work.answer(Some(ABANDONED));
        }
        let cannot_wait = is_dying || self.is_closed;
        if self.outage.is_some() && pending.caller != Caller::Own {
            // A dying process waits for its mapped pages to be written back.
            if cannot_wait || pending.caller == Caller::Kernel {
                return pending.work.answer(Some(ABANDONED));
            }
        }
        // With power on, a real disk too finishes the call of a process that has been killed.
        if !cannot_wait && self.due(&pending, now).is_none_or(|due| due > now) {
            return self.parked.push(pending);
        }
        pending.work.perform(&mut self.tree);
        pending.sync_since = None;
        let Some(firing) = pending.afterwards.take() else {
            return pending.work.answer(None);
        };
        match self.fire(firing, &mut pending) {
            Some(error) => pending.work.answer(Some(error)),
            None => self.advance(pending, now, is_dying),
        }
    }
}
