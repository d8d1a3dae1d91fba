//! The reads and writes that a plan sends itself.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::clients::{Clients, Order, Session};
use crate::lab::NodeId;
use crate::nemesis::Request;
use crate::system::{Failure, Success};
use crate::workload::{Generator, Operation};

/// A node, what it was asked, and how that ended.
pub(super) type Answer = (NodeId, Operation, Result<Success, Failure>);

pub(super) struct Requests {
    clients: Rc<Clients>,
    values: Generator,
    /// Sessions between requests. Their connections stay open, as a paused node accepts no new ones.
    idle: Rc<RefCell<HashMap<NodeId, Vec<Session>>>>,
    open: TaskTracker,
    give_up: CancellationToken,
}

impl Requests {
    pub(super) fn new(clients: Rc<Clients>, values: Generator) -> Requests {
        let open = TaskTracker::new();
        // A closed tracker still takes tasks; closing only lets `wait` end when it is empty.
        open.close();
        Requests {
            clients,
            values,
            idle: Rc::default(),
            open,
            give_up: CancellationToken::new(),
        }
    }

    /// Sends a step's requests all at once, and unless they are in the background, waits for the answers.
    pub(super) async fn send(
        &mut self,
        request: &Request,
        nodes: &[NodeId],
        timeout: Duration,
    ) -> Vec<Answer> {
        let mut sent = Vec::new();
        for &node in nodes {
            for _ in 0..request.times {
                let operation = if request.write {
                    Operation::Write(self.values.value())
                } else {
                    Operation::Read
                };
                sent.push(self.spawn(node, request.key, operation, timeout));
            }
        }
        if request.background {
            // Lets each be invoked before the plan's next step.
            tokio::task::yield_now().await;
            return Vec::new();
        }
        join_all(sent).await.into_iter().flatten().collect()
    }

    /// Writes new values through each node in turn until one is acknowledged.
    pub(super) async fn write_until_acknowledged(
        &mut self,
        nodes: &[NodeId],
        election_timeout: Duration,
    ) {
        // Short at first, since a write that was forwarded to a lost leader never returns.
        let mut timeout = election_timeout / 4;
        for &node in nodes.iter().cycle() {
            let (began, operation) = (Instant::now(), Operation::Write(self.values.value()));
            match self.spawn(node, 0, operation, timeout).await {
                Ok((_, _, Ok(_))) => return,
                _ if began.elapsed() >= timeout => timeout += timeout / 8,
                _ => sleep_until(began + election_timeout / 20).await,
            }
        }
    }

    pub(super) async fn ended(&self) {
        self.open.wait().await;
    }

    /// Ends the requests that are still open.
    pub(super) async fn stop(&self) {
        self.give_up.cancel();
        self.ended().await;
    }

    fn spawn(
        &self,
        node: NodeId,
        key: usize,
        operation: Operation,
        timeout: Duration,
    ) -> JoinHandle<Answer> {
        let (clients, idle, give_up) = (
            self.clients.clone(),
            self.idle.clone(),
            self.give_up.clone(),
        );
        let mut session = idle
            .borrow_mut()
            .entry(node)
            .or_default()
            .pop()
            .unwrap_or_else(|| clients.session());
        spawn_local(self.open.track_future(async move {
            let order = Order {
                node,
                key,
                operation,
                deadline: Instant::now() + timeout,
                due: None,
            };
            let outcome = clients.perform(&mut session, order, &give_up).await;
            // One that has lost its connection would come first next time, ahead of those that have not.
            if !matches!(outcome, Err(Failure::Unknown(_))) {
                idle.borrow_mut().entry(node).or_default().push(session);
            }
            (node, operation, outcome)
        }))
    }
}
