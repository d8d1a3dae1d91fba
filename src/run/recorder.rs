//! The history, written as it happens.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::check::{Check, Monitor};
use crate::fault::{LateEffect, Reporter};
use crate::history::{ErrorKind, Event, EventType, FaultState, Process};
use crate::store::{self, Belief, Folder};
use crate::system::wall_time;

const MONITOR_INTERVAL: Duration = Duration::from_millis(50);

/// Gives each event its place and time. All clients share one thread, so file order is real-time order.
pub(super) struct Recorder {
    state: RefCell<State>,
    /// Each reports what a fault has done since it was last called.
    looks: RefCell<Vec<Box<dyn Fn()>>>,
}

struct State {
    began: Instant,
    events: u64,
    operations: u64,
    faults: FaultState,
    history: Journal,
    leaders: Journal,
    monitor: Option<Sender<Event>>,
    /// Whether the history is an application's, which our own clients' operations would spoil.
    is_apps: bool,
}

/// A file of JSON lines that takes no more after an error, so that it always holds a true prefix.
struct Journal {
    name: &'static str,
    file: std::io::Result<BufWriter<File>>,
}

impl Recorder {
    pub(super) fn new(folder: &Folder) -> Result<Recorder> {
        let state = State {
            began: Instant::now(),
            events: 0,
            operations: 0,
            faults: FaultState::default(),
            history: Journal::new(folder, store::HISTORY)?,
            leaders: Journal::new(folder, store::LEADERS)?,
            monitor: None,
            is_apps: false,
        };
        Ok(Recorder {
            state: RefCell::new(state),
            looks: RefCell::default(),
        })
    }

    /// Sets the history's clock to zero.
    pub(super) fn begin(&self) {
        self.state.borrow_mut().began = Instant::now();
    }

    /// Checks the history as it grows, on another thread, and cancels `stop` at a certain violation.
    pub(super) fn monitor(&self, checks: Vec<Box<dyn Check>>, stop: CancellationToken) {
        let (sender, events) = mpsc::channel();
        self.state.borrow_mut().monitor = Some(sender);
        std::thread::spawn(move || {
            let mut monitor = Monitor::with_checks(checks);
            loop {
                match events.try_recv() {
                    Ok(event) => monitor.push(&event),
                    Err(TryRecvError::Disconnected) => return,
                    Err(TryRecvError::Empty) if monitor.violated() => return stop.cancel(),
                    Err(TryRecvError::Empty) => std::thread::sleep(MONITOR_INTERVAL),
                }
            }
        });
    }

    /// The time of day at which the history's clock is zero.
    pub(super) fn time_zero(&self) -> String {
        format!("{:.6}", wall_time(self.state.borrow().began.into_std()))
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.state.borrow().began.elapsed()
    }

    /// A moment on the history's clock.
    pub(super) fn time_of(&self, moment: Instant) -> u64 {
        moment.duration_since(self.state.borrow().began).as_nanos() as u64
    }

    /// From now on, of all operations only an application's are recorded.
    pub(super) fn reserve_for_app(&self) {
        self.state.borrow_mut().is_apps = true;
    }

    pub(super) fn record(&self, event: Event, error_kind: Option<ErrorKind>) {
        if event.process == Process::Nemesis || !self.state.borrow().is_apps {
            self.write(event, error_kind);
        }
    }

    pub(super) fn record_app(&self, event: Event) {
        self.write(event, None);
    }

    /// Fills in the event's index and time, and writes it.
    fn write(&self, mut event: Event, error_kind: Option<ErrorKind>) {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            event: &'a Event,
            #[serde(skip_serializing_if = "Option::is_none")]
            error_kind: Option<ErrorKind>,
        }

        if event.process != Process::Nemesis {
            self.looks.borrow().iter().for_each(|look| look());
        }
        event.time = Some(self.time_of(Instant::now()));
        let state = &mut *self.state.borrow_mut();
        event.index = state.events;
        state.events += 1;
        state.operations += u64::from(event.kind == EventType::Invoke);
        state.history.append(&Line {
            event: &event,
            error_kind,
        });
        if let Some(monitor) = &state.monitor {
            // The monitor hangs up once it has its answer.
            let _ = monitor.send(event);
        }
    }

    pub(super) fn record_fault(&self, verb: String, state: FaultState) {
        self.record(
            event(
                Process::Nemesis,
                EventType::Info,
                verb.into(),
                serde_json::json!(state),
            ),
            None,
        );
        self.state.borrow_mut().faults = state;
    }

    pub(super) fn record_belief(&self, belief: &Belief) {
        self.state.borrow_mut().leaders.append(belief);
    }

    /// How many operations have begun, and the faults in force.
    pub(super) fn progress(&self) -> (u64, Vec<String>) {
        let state = self.state.borrow();
        (state.operations, state.faults.active.clone())
    }

    pub(super) fn flush(&self) -> Result<()> {
        let state = &mut *self.state.borrow_mut();
        state.history.flush().and(state.leaders.flush())
    }
}

impl Reporter for Recorder {
    /// Adds to the faults that were last recorded.
    fn report(&self, effect: LateEffect) {
        let mut state = self.state.borrow().faults.clone();
        state.step.clone_from(&effect.step);
        state.active.push(effect.step);
        state
            .stopped
            .extend(effect.is_exit.then(|| effect.node.to_string()));
        self.record_fault(effect.kind.to_string(), state);
    }

    fn before_operations(&self, look: Box<dyn Fn()>) {
        self.looks.borrow_mut().push(look);
    }
}

/// An event with none of the optional fields.
pub(super) fn event(
    process: Process,
    kind: EventType,
    f: std::borrow::Cow<'static, str>,
    value: serde_json::Value,
) -> Event {
    Event {
        index: 0,
        time: None,
        process,
        kind,
        f,
        value,
        key: None,
        node: None,
        revision: None,
        error: None,
        due: None,
    }
}

impl Journal {
    fn new(folder: &Folder, name: &'static str) -> Result<Journal> {
        Ok(Journal {
            name,
            file: Ok(BufWriter::with_capacity(
                256 << 10,
                folder.create_file(name)?,
            )),
        })
    }

    fn append(&mut self, line: &impl Serialize) {
        self.attempt(|file| {
            serde_json::to_writer(&mut *file, line)?;
            file.write_all(b"\n")
        });
    }

    fn flush(&mut self) -> Result<()> {
        self.attempt(BufWriter::flush);
        let failure = self
            .file
            .as_ref()
            .map_err(|error| anyhow::anyhow!("{error}"));
        failure
            .map(drop)
            .with_context(|| format!("cannot write {}", self.name))
    }

    fn attempt(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> std::io::Result<()>) {
        if let Ok(file) = &mut self.file
            && let Err(error) = write(file)
        {
            self.file = Err(error);
        }
    }
}
