//! Who each node believes is the leader.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::recorder::Recorder;
use crate::lab::NodeId;
use crate::store::Belief;
use crate::system::{Client, Status};
use crate::workload::Failure;

const STATUS_TIMEOUT: Duration = Duration::from_secs(3);
/// Polls come so many times as often while something waits for them.
const HURRY: u32 = 5;
/// Or a long interval would make a healthy cluster miss a deadline.
const LONGEST_HURRIED: Duration = Duration::from_millis(200);

/// Polls every node in the background.
pub(super) struct LeaderWatch {
    shared: Rc<Shared>,
    interval: Duration,
    _polls: JoinSet<()>,
}

struct Shared {
    views: RefCell<Views>,
    hurry: Notify,
    polled: Notify,
}

/// The latest word from each node.
pub(super) struct Views {
    nodes: Vec<View>,
    members: Vec<NodeId>,
    /// False where a node only says whether it leads itself.
    followers_tell: bool,
    last_leader: Option<NodeId>,
    recorder: Option<Rc<Recorder>>,
}

#[derive(Default)]
struct View {
    id: Option<String>,
    status: Option<Status>,
    failure: Option<Failure>,
    changed: Option<Instant>,
    stopped: bool,
}

impl LeaderWatch {
    /// `clients` has one client for each node.
    pub(super) fn start(
        clients: Vec<Box<dyn Client>>,
        followers_tell: bool,
        interval: Duration,
    ) -> LeaderWatch {
        let nodes: Vec<_> = clients.iter().map(|_| View::default()).collect();
        let views = RefCell::new(Views {
            members: (0..nodes.len()).map(NodeId::new).collect(),
            nodes,
            followers_tell,
            last_leader: None,
            recorder: None,
        });
        let (shared, mut polls) = (
            Rc::new(Shared {
                views,
                hurry: Notify::new(),
                polled: Notify::new(),
            }),
            JoinSet::new(),
        );
        for (node, mut client) in (0..).map(NodeId::new).zip(clients) {
            let shared = shared.clone();
            polls.spawn_local(async move {
                loop {
                    if !shared.views.borrow().nodes[node.index()].stopped {
                        let status = client.status(node, Instant::now() + STATUS_TIMEOUT).await;
                        let views = &mut *shared.views.borrow_mut();
                        views.nodes[node.index()].failure = status.clone().err();
                        views.update(node, status.ok());
                    }
                    shared.polled.notify_waiters();
                    let _ = timeout(interval, shared.hurry.notified()).await;
                }
            });
        }
        LeaderWatch {
            shared,
            interval,
            _polls: polls,
        }
    }

    /// Records what each node believes now, and every later change.
    pub(super) fn record_to(&self, recorder: Rc<Recorder>) {
        let views = &mut *self.shared.views.borrow_mut();
        views.recorder = Some(recorder);
        views.all().for_each(|node| views.record(node));
    }

    /// A paused or killed node claims nothing, without our waiting for a poll to time out.
    pub(super) fn set_stopped(&self, node: NodeId, stopped: bool) {
        let views = &mut *self.shared.views.borrow_mut();
        if std::mem::replace(&mut views.nodes[node.index()].stopped, stopped) != stopped {
            views.update(node, None);
        }
    }

    /// Majorities are counted among these nodes from now on.
    pub(super) fn set_members(&self, members: Vec<NodeId>) {
        self.shared.views.borrow_mut().members = members;
    }

    /// The claimant with the highest term or, while nobody claims to lead, the last one.
    pub(super) fn leader(&self) -> Option<NodeId> {
        self.shared.views.borrow().last_leader
    }

    /// The node that claims to lead now, with the highest term.
    pub(super) fn claimant(&self) -> Option<NodeId> {
        self.shared.views.borrow().claimant()
    }

    /// Polls faster until `found` finds something.
    pub(super) async fn until<T>(&self, found: impl Fn(&Views) -> Option<T>) -> T {
        let hurry = async {
            loop {
                self.shared.hurry.notify_waiters();
                sleep(LONGEST_HURRIED.min(self.interval / HURRY)).await;
            }
        };
        let look = async {
            loop {
                if let Some(result) = found(&self.shared.views.borrow()) {
                    return result;
                }
                self.shared.polled.notified().await;
            }
        };
        tokio::select! {
            biased;
            never = hurry => never,
            result = look => result,
        }
    }

    /// A node that stands in the way of [`Views::unanimous`], and how.
    pub(super) fn straggler(&self) -> Option<(NodeId, String)> {
        let views = self.shared.views.borrow();
        let silent = views
            .members()
            .find(|node| views.nodes[node.index()].status.is_none());
        let astray = views.members().find(|node| {
            views
                .claimant()
                .is_none_or(|leader| !views.follows(*node, leader))
        });
        let silence = |node: NodeId| match &views.nodes[node.index()].failure {
            Some(failure) => (node, format!("does not answer: {failure}")),
            None => (node, "does not answer".into()),
        };
        silent
            .map(silence)
            .or(astray.map(|node| (node, "follows no current leader".into())))
    }
}

impl Views {
    /// The leader, if a majority follows it.
    pub(super) fn elected(&self) -> Option<NodeId> {
        self.claimant()
            .filter(|leader| self.following(*leader) > self.members.len() / 2)
    }

    /// The leader, if every member follows it.
    pub(super) fn unanimous(&self) -> Option<NodeId> {
        self.claimant()
            .filter(|leader| self.following(*leader) == self.members.len())
    }

    /// Whether some member that answers knows no leader.
    pub(super) fn in_election(&self) -> bool {
        let mut statuses = self
            .members()
            .filter_map(|node| self.nodes[node.index()].status.as_ref());
        if self.followers_tell {
            statuses.any(|status| status.leader.is_none())
        } else {
            self.claimant().is_none()
        }
    }

    /// Whom this node names as leader.
    pub(super) fn named_by(&self, node: NodeId) -> Option<NodeId> {
        let named = self.nodes[node.index()].status.as_ref()?.leader.as_ref()?;
        self.all()
            .find(|other| self.nodes[other.index()].id.as_ref() == Some(named))
    }

    fn all(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId::new)
    }

    fn members(&self) -> impl Iterator<Item = NodeId> {
        self.members.iter().copied()
    }

    fn claimant(&self) -> Option<NodeId> {
        let claimants = self
            .all()
            .filter(|node| self.named_by(*node) == Some(*node));
        claimants.max_by_key(|node| {
            let view = &self.nodes[node.index()];
            (
                view.status.as_ref().and_then(|status| status.term),
                view.changed,
            )
        })
    }

    fn following(&self, leader: NodeId) -> usize {
        self.members()
            .filter(|node| self.follows(*node, leader))
            .count()
    }

    fn follows(&self, node: NodeId, leader: NodeId) -> bool {
        let status = |node: NodeId| self.nodes[node.index()].status.as_ref();
        let term = |node| status(node)?.term;
        // A term has one leader. etcd's v2 statistics may still name the one before, until a write.
        let shares_term = term(node).is_some() && term(node) == term(leader);
        match self.named_by(node) {
            Some(named) => named == leader || named != node && shares_term,
            None => status(node).is_some() && !self.followers_tell,
        }
    }

    fn update(&mut self, node: NodeId, status: Option<Status>) {
        let view = &mut self.nodes[node.index()];
        let status = status.filter(|_| !view.stopped);
        if view.status != status {
            view.id = status
                .as_ref()
                .map(|status| status.id.clone())
                .or(view.id.take());
            (view.status, view.changed) = (status, Some(Instant::now()));
            self.last_leader = self.claimant().or(self.last_leader);
            self.record(node);
        }
    }

    fn record(&mut self, node: NodeId) {
        let leader = self.named_by(node).map(|leader| leader.to_string());
        let (Some(recorder), view) = (&self.recorder, &self.nodes[node.index()]) else {
            return;
        };
        let (answers, term) = (
            view.status.is_some(),
            view.status.as_ref().and_then(|status| status.term),
        );
        recorder.record_belief(&Belief {
            time: recorder.time_of(Instant::now()),
            node: node.to_string(),
            answers,
            leader,
            term,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node names a leader, by its index, and tells a term.
    fn unanimous(beliefs: [(usize, Option<u64>); 3]) -> Option<NodeId> {
        let mut views = Views {
            nodes: beliefs.map(|_| View::default()).into(),
            members: (0..3).map(NodeId::new).collect(),
            followers_tell: true,
            last_leader: None,
            recorder: None,
        };
        for (node, (leader, term)) in beliefs.into_iter().enumerate() {
            let (id, leader) = (node.to_string(), Some(leader.to_string()));
            views.update(NodeId::new(node), Some(Status { id, leader, term }));
        }
        views.unanimous()
    }

    #[test]
    fn a_follower_that_names_an_old_leader_follows_the_one_of_its_term() {
        let (old, new) = (Some(2), Some(3));
        let first = Some(NodeId::new(0));
        assert_eq!(unanimous([(0, new), (0, new), (1, new)]), first);
        assert_eq!(unanimous([(0, new), (0, new), (1, old)]), None);
        assert_eq!(unanimous([(0, None), (0, None), (1, None)]), None);
        assert_eq!(unanimous([(0, new), (0, new), (2, new)]), None);
    }
}
