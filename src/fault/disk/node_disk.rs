//! One node's volume, with the errors and the crash point that wait for its calls.
//!
//! These take effect some time after their steps, and are recorded then.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use strum::VariantArray;

use super::steps::{CRASH_POINT, Crash, DISK_ERROR, Failure, Place, USUAL_CALLS, any_file};
use crate::fault::family::{LateEffect, Reporter};
use crate::lab::volume::{CallCount, CrashAction, CrashPoint, Loss, Moment, Selection, Volume};
use crate::lab::{Handle, NodeId};
use crate::plan::{Fault, Kind};
use crate::system::Death;

/// How often a volume is asked whether a waiting fault has taken effect.
const POLL: Duration = Duration::from_millis(1);

/// A drawn crash point fires at one of the next few such calls, so that it does fire.
const MOST_DRAWN_CALLS: u64 = 6;

/// A `disk-error` or a `crash-point` that has not been healed.
struct Armed {
    fault: Fault,
    /// The volume's number for a `disk-error`.
    error: Option<u64>,
    has_struck: bool,
}

pub(super) struct NodeDisk {
    pub volume: Arc<Volume>,
    node: NodeId,
    processes: Handle,
    reporter: Rc<dyn Reporter>,
    chance: RefCell<ChaCha8Rng>,
    armed: RefCell<Vec<Armed>>,
    is_watched: Cell<bool>,
    /// The kind of fault whose error a running process has met and need not survive.
    error_met: Cell<Option<Kind>>,
    struck: RefCell<HashSet<Kind>>,
}

impl NodeDisk {
    pub fn new(
        volume: Arc<Volume>,
        node: NodeId,
        processes: Handle,
        reporter: Rc<dyn Reporter>,
        seed: u64,
    ) -> Rc<NodeDisk> {
        let mut chance = ChaCha8Rng::seed_from_u64(seed);
        chance.set_stream(node.index() as u64);
        let disk = Rc::new(NodeDisk {
            volume,
            node,
            processes,
            reporter,
            chance: RefCell::new(chance),
            armed: RefCell::default(),
            is_watched: Cell::new(false),
            error_met: Cell::new(None),
            struck: RefCell::default(),
        });
        let weak = Rc::downgrade(&disk);
        disk.reporter.before_operations(Box::new(move || {
            if let Some(disk) = weak.upgrade().filter(|disk| disk.is_watched.get()) {
                disk.notice();
            }
        }));
        disk
    }

    pub fn loss(&self, is_torn: bool) -> Loss {
        let seed = self.chance.borrow_mut().random();
        if is_torn {
            Loss::Torn { seed }
        } else {
            Loss::Whole
        }
    }

    pub fn arm_error(self: &Rc<Self>, fault: &Fault) {
        let Failure {
            error, selection, ..
        } = fault.parameters::<Failure>().clone();
        self.watch(fault, Some(self.volume.fail(error, selection)));
    }

    /// Replaces a crash point that has not fired.
    pub fn arm_crash_point(self: &Rc<Self>, fault: &Fault) {
        self.volume.disarm();
        self.notice();
        (self.armed.borrow_mut()).retain(|it| it.fault.kind != CRASH_POINT || it.has_struck);
        let mut crash = fault.parameters::<Crash>().clone();
        let place = crash.place.get_or_insert_with(|| self.draw_place()).clone();
        self.volume.arm(CrashPoint {
            action: crash.action,
            moment: place.moment,
            nth: place.nth,
            selection: place.selection,
        });
        self.watch(&Fault::new(CRASH_POINT, fault.scope.clone(), crash), None);
    }

    /// One of the calls that the node has made. Rare ones get more than their share.
    fn draw_place(&self) -> Place {
        let (calls, chance) = (self.volume.calls(), &mut *self.chance.borrow_mut());
        let learned = calls.choose_weighted(chance, |it| (it.count as f64).sqrt());
        let learned = learned.ok().and_then(|CallCount { call, files, count }| {
            let (calls, files) = (vec![*call], files.to_lowercase().parse().ok()?);
            Some((Selection { calls, files }, *count))
        });
        let (selection, count) = learned.unwrap_or_else(|| (any_file(&USUAL_CALLS), 1));
        Place {
            moment: Moment::VARIANTS[chance.random_range(0..Moment::VARIANTS.len())],
            selection,
            nth: chance.random_range(1..=count.isqrt().min(MOST_DRAWN_CALLS)) as u32,
        }
    }

    fn watch(self: &Rc<Self>, fault: &Fault, error: Option<u64>) {
        self.armed.borrow_mut().push(Armed {
            fault: fault.only_on(self.node),
            error,
            has_struck: false,
        });
        if self.is_watched.replace(true) {
            return;
        }
        let disk = self.clone();
        tokio::task::spawn_local(async move {
            while disk.armed.borrow().iter().any(|it| !it.has_struck) {
                tokio::time::sleep(POLL).await;
                disk.notice();
            }
            disk.is_watched.set(false);
        });
    }

    /// Catches up with what the armed faults have done.
    fn notice(&self) {
        let mut armed = self.armed.borrow_mut();
        for number in self.volume.take_errors_met() {
            if let Some(error) = armed.iter_mut().find(|it| it.error == Some(number)) {
                if !error.fault.parameters::<Failure>().must_survive {
                    self.error_met.set(Some(DISK_ERROR));
                }
                self.record(error);
            }
        }
        if self.volume.take_firing().is_some()
            && let Some(point) = armed.iter_mut().rfind(|it| it.fault.kind == CRASH_POINT)
        {
            let crash = point.fault.parameters::<Crash>();
            match crash.action {
                CrashAction::Fail(_) if !crash.must_survive => {
                    self.error_met.set(Some(CRASH_POINT));
                }
                CrashAction::CutPower => {
                    self.volume.cut_power(self.loss(crash.is_torn));
                    self.processes.kill();
                }
                _ => {}
            }
            self.record(point);
        }
    }

    fn record(&self, armed: &mut Armed) {
        if !std::mem::replace(&mut armed.has_struck, true) {
            self.struck.borrow_mut().insert(armed.fault.kind);
            self.reporter.report(LateEffect {
                kind: armed.fault.kind,
                node: self.node,
                step: armed.fault.to_string(),
                is_exit: false,
            });
        }
    }

    /// Called whenever one of the node's processes has gone. Returns the kind of fault that excuses it.
    pub fn after_exit(&self, death: Death, is_member: bool) -> Option<Kind> {
        self.notice();
        // A node that is joining is still writing its first files, as all do before a run's faults.
        if !is_member {
            self.volume.sync_everything();
        }
        // It may be another of the node's processes that met the error.
        let error_met = match self.processes.is_alive() {
            Ok(true) => self.error_met.get(),
            _ => self.error_met.take(),
        };
        let excuse = if self.volume.has_power() {
            // Otherwise its next process could trust what it reads back after a failed sync, and
            // lose that much later, when the error is long past.
            error_met.inspect(|_| self.volume.sync_everything())
        } else {
            self.volume.restore_power();
            (death == Death::Sigkill)
                .then_some(CRASH_POINT)
                .or(error_met)
        };
        if let Some(kind) = excuse.filter(|_| death != Death::Asked) {
            self.reporter.report(LateEffect {
                kind,
                node: self.node,
                step: format!("{kind} {}", self.node),
                is_exit: true,
            });
        }
        excuse
    }

    /// Ends the faults of one kind. Returns whether one had taken effect, and whether the node's
    /// process must be replaced because of it.
    pub fn disarm(&self, kind: Kind) -> (bool, bool) {
        // First, so that nothing can strike between the last look and the end.
        if kind == DISK_ERROR {
            self.volume.stop_failing();
        } else {
            self.volume.disarm();
            self.volume.end_stalls();
        }
        self.notice();
        let mut armed = self.armed.borrow_mut();
        let had_struck = armed
            .iter()
            .any(|it| it.fault.kind == kind && it.has_struck);
        armed.retain(|it| it.fault.kind != kind);
        let is_cut = kind == CRASH_POINT && !self.volume.has_power();
        (had_struck, is_cut || self.error_met.get() == Some(kind))
    }

    /// Called once the heal has killed the node's processes. No later one has met any fault.
    pub fn after_replacement(&self) {
        self.error_met.set(None);
        self.volume.restore_power();
    }

    /// The kinds that have taken effect here.
    pub fn hits(&self) -> Vec<(Kind, NodeId)> {
        let struck = self.struck.borrow();
        struck.iter().map(|&kind| (kind, self.node)).collect()
    }

    /// The faults that have not been healed: those that have taken effect, or else the others.
    pub fn faults(&self, has_struck: bool) -> Vec<Fault> {
        let armed = self.armed.borrow();
        let chosen = armed.iter().filter(|it| it.has_struck == has_struck);
        chosen.map(|it| it.fault.clone()).collect()
    }
}
