//! The background load: each client on its own clock, so that a stuck one holds up no other.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::sessions::{Dispatch, Session, Sessions};
use super::test::Test;
use super::timer::Timer;
use crate::lab::NodeId;
use crate::plan::{Load, Rate};
use crate::store::{Pace, Route};
use crate::workload::{self, Failure, FinalReads, Operation};

/// A dead node refuses at once, and its client would fill the history with nothing else.
const REST_AFTER_REFUSAL: Duration = Duration::from_millis(10);

/// A healthy etcd member may answer its first read after an election with "leader changed".
const FINAL_READ_TRIES: usize = 3;

/// A client that has moved tries its own node again after this many timeouts. Otherwise the clients
/// would gather on a few nodes, and nobody would see what a later fault does to the others.
const TIMEOUTS_AWAY: u32 = 10;

pub(super) struct Workers {
    shared: Rc<Shared>,
    usual_rate: Rate,
    rate: watch::Sender<Option<Rate>>,
    unstarted: Vec<Worker>,
    tasks: Vec<JoinHandle<Session>>,
}

struct Shared {
    sessions: Rc<Sessions>,
    count: usize,
    route: Route,
    timeout: Duration,
    paused: Vec<Cell<bool>>,
    members: RefCell<Vec<NodeId>>,
    give_up: CancellationToken,
}

struct Worker {
    shared: Rc<Shared>,
    number: usize,
    session: Session,
    /// Draws the nodes and the gaps, apart from the workload's own choices.
    chance: ChaCha8Rng,
    /// Present under a fixed pace, where the runtime's millisecond timers would count as latency.
    timer: Option<Timer>,
    /// Under `Route::Failover`: the node that it has moved to, and until when it stays away from its own.
    moved: Option<(NodeId, Instant)>,
}

impl Workers {
    pub(super) fn new(
        sessions: &Rc<Sessions>,
        Test { spec, seed, .. }: &Test,
        timeout: Duration,
    ) -> Result<Workers> {
        let shared = Rc::new(Shared {
            sessions: sessions.clone(),
            count: spec.clients(),
            route: spec.route.unwrap_or_default(),
            timeout,
            paused: vec![Cell::new(false); spec.nodes()],
            members: RefCell::new((0..spec.nodes()).map(NodeId::new).collect()),
            give_up: CancellationToken::new(),
        });
        let mut unstarted = Vec::new();
        for number in 0..spec.clients() {
            unstarted.push(Worker {
                shared: shared.clone(),
                number,
                session: sessions.open(number),
                chance: workload::chance(!*seed, number),
                timer: (spec.pace == Some(Pace::Fixed))
                    .then(Timer::new)
                    .transpose()?,
                moved: None,
            });
        }
        Ok(Workers {
            shared,
            usual_rate: spec.rate(),
            rate: watch::Sender::new(None),
            unstarted,
            tasks: Vec::new(),
        })
    }

    /// Gets each client ready for the nodes that it may ask, or the time that this takes would
    /// count as the database's latency and as an outage.
    pub(super) async fn warm_up(&mut self) {
        let shared = &self.shared;
        let warm_up = async |worker: &mut Worker| {
            let nodes = match shared.route {
                Route::Sticky => vec![shared.home(worker.number)],
                Route::Random | Route::Failover => shared.members.borrow().clone(),
            };
            for node in nodes {
                // A client may keep the timeout of the request that opened its connection.
                let deadline = Instant::now() + shared.timeout;
                shared
                    .sessions
                    .warm_up(&mut worker.session, node, deadline)
                    .await;
            }
        };
        join_all(self.unstarted.iter_mut().map(warm_up)).await;
    }

    /// The workers begin with the load off.
    pub(super) fn start(&mut self) {
        let spawn = |worker: Worker| spawn_local(worker.run(self.rate.subscribe()));
        self.tasks.extend(self.unstarted.drain(..).map(spawn));
    }

    pub(super) fn set_load(&self, load: Load) {
        self.rate.send_replace(match load {
            Load::Off => None,
            Load::On => Some(self.usual_rate),
            Load::At(rate) => Some(rate),
        });
    }

    pub(super) fn set_paused(&self, node: NodeId, paused: bool) {
        self.shared.paused[node.index()].set(paused);
    }

    pub(super) fn set_members(&self, members: Vec<NodeId>) {
        self.shared.members.replace(members);
    }

    /// Ends the operations still open, and returns each client's session.
    pub(super) async fn stop(&mut self) -> Result<Vec<Session>> {
        self.shared.give_up.cancel();
        self.set_load(Load::Off);
        Ok(futures_util::future::try_join_all(self.tasks.drain(..)).await?)
    }

    /// Carries out the final operations, and says what is missing if too few succeeded.
    pub(super) async fn final_reads(
        &self,
        mut sessions: Vec<Session>,
        timeout: Duration,
        give_up: &CancellationToken,
    ) -> Option<String> {
        let (shared, workload) = (&self.shared, &self.shared.sessions.workload);
        sessions.extend(
            (shared.count..shared.paused.len()).map(|_| shared.sessions.open(shared.count)),
        );
        let first_failure = OnceCell::new();
        let read = async |(number, mut session)| {
            let (node, mut outcomes, mut is_stuck) = (shared.home(number), Vec::new(), false);
            for operation in workload.final_operations(number) {
                let dispatch = Dispatch {
                    node,
                    deadline: Instant::now() + timeout,
                    due: None,
                };
                // After one that had no answer, its others would each wait as long.
                let mut outcome = None;
                for _ in (0..FINAL_READ_TRIES).filter(|_| !is_stuck) {
                    let ended = shared
                        .sessions
                        .perform(&mut session, &operation, dispatch, give_up)
                        .await;
                    let may_repeat = matches!(ended, Err(Failure::Unknown(_)))
                        && !operation.access.changes
                        && !give_up.is_cancelled()
                        && Instant::now() < dispatch.deadline;
                    outcome = Some(ended);
                    if !may_repeat {
                        break;
                    }
                }
                is_stuck = matches!(outcome, None | Some(Err(Failure::Unknown(_))));
                if let Some(Err(failure)) = &outcome {
                    first_failure.get_or_init(|| format!(" (the first, on {node}: {failure})"));
                }
                outcomes.push((operation.key, matches!(outcome, Some(Ok(_)))));
            }
            outcomes
        };
        let outcomes = join_all(sessions.into_iter().enumerate().map(read))
            .await
            .concat();
        let cause = first_failure.into_inner().unwrap_or_default();
        if workload.final_reads() == FinalReads::All {
            let failed = outcomes.iter().filter(|(_, succeeded)| !succeeded).count();
            return (failed > 0).then(|| {
                format!(
                    "{failed} of {} final reads did not succeed{cause}",
                    outcomes.len()
                )
            });
        }
        let mut was_read = BTreeMap::<_, bool>::new();
        outcomes
            .into_iter()
            .for_each(|(key, succeeded)| *was_read.entry(key).or_default() |= succeeded);
        let unread = was_read.values().filter(|read| !**read).count();
        (unread > 0).then(|| {
            format!(
                "no final read succeeded on {unread} of {} keys{cause}",
                was_read.len()
            )
        })
    }
}

impl Shared {
    /// While its own node is no member, a client uses another.
    fn home(&self, client: usize) -> NodeId {
        let (own, members) = (
            NodeId::new(client % self.paused.len()),
            self.members.borrow(),
        );
        match members.contains(&own) {
            true => own,
            false => members[client % members.len()],
        }
    }

    /// The next member in turn.
    fn after(&self, node: NodeId) -> NodeId {
        let members = self.members.borrow();
        let later = members.iter().filter(|member| **member > node).min();
        *later.or(members.iter().min()).unwrap_or(&node)
    }

    /// Only its own clients visit a paused node, or soon all would be stuck there.
    fn route(&self, client: usize, draw: f64) -> NodeId {
        let members = self.members.borrow();
        let drawn = members[(draw * members.len() as f64) as usize];
        if self.route == Route::Random && !self.paused[drawn.index()].get() {
            drawn
        } else {
            self.home(client)
        }
    }
}

impl Worker {
    async fn run(mut self, mut rates: watch::Receiver<Option<Rate>>) -> Session {
        while !self.shared.give_up.is_cancelled() {
            let rate = *rates.borrow_and_update();
            match rate {
                Some(rate) => self.work(rate, &rates).await,
                None if rates.changed().await.is_err() => break,
                None => {}
            }
        }
        self.session
    }

    /// Works until the rate changes.
    async fn work(&mut self, rate: Rate, rates: &watch::Receiver<Option<Rate>>) {
        let (shared, mut rates) = (self.shared.clone(), rates.clone());
        let gap = match rate {
            Rate::PerSecond(rate) => Duration::from_secs_f64(shared.count as f64 / rate),
            Rate::Max => Duration::ZERO,
        };
        let mut due = Instant::now() + gap.mul_f64(self.number as f64 / shared.count as f64);
        let mut repeated: Option<(Operation, Instant)> = None;
        while rates.has_changed().is_ok_and(|changed| !changed) {
            if due > Instant::now() {
                tokio::select! {
                    biased;
                    _ = rates.changed() => return,
                    () = self.wait_until(due) => {}
                }
            }
            let (began, is_timetabled) = (Instant::now(), self.timer.is_some() && !gap.is_zero());
            let (operation, stagger) = match &repeated {
                Some((operation, until)) if began < *until => (operation.clone(), 1.0),
                _ => (
                    self.session.generator.next_operation(),
                    self.chance.random_range(0.0..2.0),
                ),
            };
            let usual = shared.route(self.number, self.chance.random());
            self.moved.take_if(|(node, until)| {
                began >= *until || !shared.members.borrow().contains(node)
            });
            let routed = self.moved.map_or(usual, |(node, _)| node);
            let dispatch = Dispatch {
                node: if self.session.generator.stays_home(&operation) {
                    shared.home(self.number)
                } else {
                    routed
                },
                deadline: began + shared.timeout,
                due: is_timetabled.then_some(due),
            };
            let outcome = shared
                .sessions
                .perform(&mut self.session, &operation, dispatch, &shared.give_up)
                .await;
            let has_failed = matches!(outcome, Err(Failure::Refused(_) | Failure::Unknown(_)));
            if has_failed && shared.route == Route::Failover && dispatch.node == routed {
                let until = Instant::now() + shared.timeout * TIMEOUTS_AWAY;
                self.moved = Some((shared.after(routed), until));
            }
            due = if is_timetabled {
                due + gap
            } else {
                began + gap.mul_f64(stagger)
            };
            if !is_timetabled && has_failed {
                due = due.max(began + REST_AFTER_REFUSAL);
            }
            if !is_timetabled && matches!(outcome, Err(Failure::Unknown(_))) {
                let operation = self.session.generator.while_uncertain(&operation);
                repeated = operation.map(|operation| (operation, Instant::now() + shared.timeout));
            }
        }
    }

    async fn wait_until(&mut self, moment: Instant) {
        match &mut self.timer {
            Some(timer) => timer.sleep_until(moment).await,
            None => sleep_until(moment).await,
        }
    }
}
