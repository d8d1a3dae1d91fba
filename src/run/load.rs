//! The background load: each client on its own clock, so that a stuck one holds up no other.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::clients::{Clients, Order, Session};
use super::timer::Timer;
use super::{Pace, Route, Settings};
use crate::lab::NodeId;
use crate::nemesis::Load;
use crate::system::Failure;
use crate::workload::{Generator, Operation, Rate};

/// A dead node refuses at once, and its client would fill the history with nothing else.
const REST_AFTER_REFUSAL: Duration = Duration::from_millis(10);

pub(super) struct Workers {
    shared: Rc<Shared>,
    usual_rate: Rate,
    rate: watch::Sender<Option<Rate>>,
    tasks: Vec<JoinHandle<Session>>,
}

struct Shared {
    clients: Rc<Clients>,
    count: usize,
    route: Route,
    timeout: Duration,
    paused: Vec<Cell<bool>>,
    give_up: CancellationToken,
}

struct Worker {
    shared: Rc<Shared>,
    number: usize,
    session: Session,
    generator: Generator,
    /// Present under a fixed pace, where the runtime's millisecond timers would count as latency.
    timer: Option<Timer>,
}

impl Workers {
    /// The workers begin with the load off.
    pub(super) fn new(
        clients: &Rc<Clients>,
        settings: &Settings,
        timeout: Duration,
    ) -> Result<Workers> {
        let shared = Rc::new(Shared {
            clients: clients.clone(),
            count: settings.clients,
            route: settings.options.route.unwrap_or_default(),
            timeout,
            paused: vec![Cell::new(false); settings.nodes],
            give_up: CancellationToken::new(),
        });
        let (rate, mut tasks) = (watch::Sender::new(None), Vec::new());
        for number in 0..settings.clients {
            let worker = Worker {
                shared: shared.clone(),
                number,
                session: clients.session(),
                generator: Generator::new(settings.workload(), number),
                timer: (settings.options.pace == Some(Pace::Fixed))
                    .then(Timer::new)
                    .transpose()?,
            };
            tasks.push(spawn_local(worker.run(rate.subscribe())));
        }
        Ok(Workers {
            shared,
            usual_rate: settings.rate,
            rate,
            tasks,
        })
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

    /// Ends the operations still open, and returns each client's session.
    pub(super) async fn stop(&mut self) -> Result<Vec<Session>> {
        self.shared.give_up.cancel();
        self.set_load(Load::Off);
        Ok(futures_util::future::try_join_all(self.tasks.drain(..)).await?)
    }

    /// Each client reads, and each key is read. Returns how many keys no read succeeded on.
    pub(super) async fn final_reads(
        &self,
        sessions: Vec<Session>,
        timeout: Duration,
        give_up: &CancellationToken,
    ) -> usize {
        let Shared { clients, count, .. } = &*self.shared;
        let was_read = &vec![Cell::new(false); clients.keys()];
        join_all(
            sessions
                .into_iter()
                .enumerate()
                .map(|(number, mut session)| async move {
                    for key in (number % clients.keys()..clients.keys()).step_by(*count) {
                        let (node, deadline) = (self.shared.home(number), Instant::now() + timeout);
                        let order = Order {
                            node,
                            key,
                            operation: Operation::Read,
                            deadline,
                            due: None,
                        };
                        match clients.perform(&mut session, order, give_up).await {
                            Ok(_) => was_read[key].set(true),
                            // Its other keys would each wait as long.
                            Err(Failure::Unknown(_)) => break,
                            Err(_) => {}
                        }
                    }
                }),
        )
        .await;
        was_read.iter().filter(|read| !read.get()).count()
    }
}

impl Shared {
    fn home(&self, client: usize) -> NodeId {
        NodeId::new(client % self.paused.len())
    }

    /// Only its own clients visit a paused node, or soon all would be stuck there.
    fn route(&self, client: usize, draw: f64) -> NodeId {
        let drawn = (draw * self.paused.len() as f64) as usize;
        if self.route == Route::Random && !self.paused[drawn].get() {
            NodeId::new(drawn)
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
        let mut vigil = None;
        while rates.has_changed().is_ok_and(|changed| !changed) {
            if due > Instant::now() {
                tokio::select! {
                    biased;
                    _ = rates.changed() => return,
                    () = self.wait_until(due) => {}
                }
            }
            let (began, is_timetabled) = (Instant::now(), self.timer.is_some() && !gap.is_zero());
            let choice = match vigil {
                Some((read, until)) if began < until => read,
                _ => self.generator.choose(&shared.clients.expectations.borrow()),
            };
            let order = Order {
                node: shared.route(self.number, choice.route),
                key: choice.key,
                operation: choice.operation,
                deadline: began + shared.timeout,
                due: is_timetabled.then_some(due),
            };
            let outcome = shared
                .clients
                .perform(&mut self.session, order, &shared.give_up)
                .await;
            due = if is_timetabled {
                due + gap
            } else {
                began + gap.mul_f64(choice.stagger)
            };
            if !is_timetabled && matches!(outcome, Err(Failure::Refused(_) | Failure::Unknown(_))) {
                due = due.max(began + REST_AFTER_REFUSAL);
            }
            // Where changes hang is where reads go stale, and each further info could excuse one.
            if !is_timetabled && matches!(outcome, Err(Failure::Unknown(_))) {
                let read = self.generator.read_back(choice);
                vigil = read.map(|read| (read, Instant::now() + shared.timeout));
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
