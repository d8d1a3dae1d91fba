//! What a family of faults must say and do.

use std::rc::Rc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::dice::{ClusterShape, Dice};
use crate::history::FaultState;
use crate::lab::{self, Lab, NodeId};
use crate::plan::{End, Fault, Kind, Target, Words};
use crate::system::{Cluster, System};

/// One way to hurt a cluster, such as through its links.
pub trait Family: Sync {
    /// Its kinds of fault.
    fn kinds(&self) -> &'static [Kind];

    /// Reads the words after the name of one of its kinds.
    fn parse(&self, kind: Kind, words: &mut Words) -> Result<Fault>;

    /// Refuses a kind that cannot work on this machine or cluster, and says why.
    fn allows(&self, kind: Kind, cluster: ClusterShape) -> Result<()>;

    /// The same for one resolved step of a plan.
    fn allows_step(&self, fault: &Fault, cluster: ClusterShape) -> Result<()> {
        self.allows(fault.kind, cluster)
    }

    /// Refuses a lab that `prepare` could do nothing with.
    fn allows_lab(&self, _lab: &lab::Config) -> Result<()> {
        Ok(())
    }

    /// Gives the lab what its faults need, before any node starts. Runs without them skip this.
    fn prepare(&self, _lab: &mut Lab, _system: &dyn System) -> Result<()> {
        Ok(())
    }

    /// A fault of this kind on these nodes, with its size drawn by chance.
    fn draw(&self, kind: Kind, target: Target, dice: &mut Dice) -> Fault;

    /// A fault for a random schedule, aimed at the leader or else at nodes drawn by chance.
    fn draw_aimed(&self, kind: Kind, at_leader: bool, dice: &mut Dice) -> Fault {
        self.draw(kind, dice.target(at_leader), dice)
    }

    /// Whether a step is carried out, and recorded, for one node after the other. After a fault
    /// that is over at once, the next node waits until this one serves again.
    fn takes_nodes_in_turn(&self) -> bool {
        false
    }

    /// Whether a fault of this kind, which is over at once, restarts its nodes. They then count as
    /// stopped until they serve again.
    fn restarts_nodes(&self, _kind: Kind) -> bool {
        false
    }

    /// Whether a node may exit at any time while this kind is in force, and then need a `restart`.
    fn may_leave_nodes_down(&self, _kind: Kind) -> bool {
        false
    }

    /// The kinds whose work this one does too, so that a bug which needs one of them is the same
    /// bug under this one.
    fn milder_kinds(&self, _kind: Kind) -> &'static [Kind] {
        &[]
    }

    /// What carries out its faults in one lab.
    fn injector(&self) -> Box<dyn Injector>;
}

/// Carries out one family's faults, and remembers which are in force.
///
/// `begin` and `end` return only once the change is seen to have taken effect, and say whether
/// there was any. A fault under which a node may exit says so with [`Cluster::after_exit`].
/// One that waits for the node to do something says no, and later tells [`Testbed::report`].
#[async_trait(?Send)]
pub trait Injector {
    /// Called once, when the cluster has come up and before any step.
    fn start(&mut self, _testbed: &mut Testbed<'_>) -> Result<()> {
        Ok(())
    }

    /// Begins a resolved fault of this family.
    async fn begin(&mut self, fault: &Fault, testbed: &mut Testbed<'_>) -> Result<bool>;

    /// Ends those of its faults that a resolved step names. Every family hears of every such step.
    async fn end(&mut self, end: &End, testbed: &mut Testbed<'_>) -> Result<bool>;

    /// After the final heal, removes whatever its faults have left that would slow a recovery.
    fn clean_up(&mut self, _testbed: &mut Testbed<'_>) -> Result<()> {
        Ok(())
    }

    /// Adds its faults in force to what the history records.
    fn describe(&self, testbed: &Testbed<'_>, state: &mut FaultState);

    /// Its faults that are waiting for a node to do something, each as a step.
    fn armed(&self) -> Vec<Fault> {
        Vec::new()
    }

    /// The kinds that were seen to reach a node, even if only after their steps had returned.
    fn late_hits(&self) -> Vec<(Kind, NodeId)> {
        Vec::new()
    }

    /// At the end, the kinds that were begun but never reached a node, each with the reason.
    fn misses(&self) -> Vec<(Kind, &'static str)> {
        Vec::new()
    }
}

/// Something that a fault did after its step had returned.
#[derive(Clone, Debug)]
pub struct LateEffect {
    /// The fault's kind.
    pub kind: Kind,
    /// The node that it reached.
    pub node: NodeId,
    /// What is in force from now on, as [`Injector::describe`] will give it.
    pub step: String,
    /// Whether the node has exited because of it.
    pub is_exit: bool,
}

/// The history, as a fault with late effects sees it.
pub trait Reporter {
    /// Records a late effect at once.
    fn report(&self, effect: LateEffect);

    /// Has `look` called before each event of an operation is recorded. It should report the
    /// effects so far, so that none is recorded after a reply that it caused.
    fn before_operations(&self, look: Box<dyn Fn()>);
}

/// What faults act on.
pub struct Testbed<'a> {
    /// The namespaces and their links.
    pub lab: &'a mut Lab,
    /// The servers, in a lab that has any.
    pub cluster: Option<&'a mut Cluster>,
    /// How long the step may wait for the cluster.
    pub patience: &'a Patience,
    /// Where late effects go.
    pub report: Rc<dyn Reporter>,
}

/// The bounds on a step that needs the cluster's consent.
#[derive(Clone, Default)]
pub struct Patience {
    /// When it gives up, if ever.
    pub deadline: Option<Instant>,
    /// Makes it give up sooner.
    pub stop: CancellationToken,
}

impl Patience {
    /// The result of `work`, unless it has to be given up.
    pub async fn bound<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let work = self.stop.run_until_cancelled(work);
        match self.deadline {
            Some(deadline) => timeout_at(deadline, work).await.ok()?,
            None => work.await,
        }
    }
}

/// The error of a step that the cluster did not let happen in time. Part of it may have.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Missed(pub String);

/// The error of a step that needs servers, in a lab without any.
#[derive(Debug, thiserror::Error)]
#[error("this step needs a database: open the lab with --system")]
pub struct NoDatabase;

/// The error of a step for which the lab was not prepared when its nodes started.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unprepared(String);

impl Unprepared {
    /// The nodes lack `what`. `allowed` says whether this lab could have given it to them.
    pub(super) fn new(what: &str, allowed: Result<()>) -> Unprepared {
        let reason = match allowed {
            Ok(()) => "name this kind of fault in --faults when you open the lab".into(),
            Err(error) => format!("{error:#}"),
        };
        Unprepared(format!("this lab's nodes have no {what}: {reason}"))
    }
}

impl Testbed<'_> {
    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.lab.nodes().count()
    }

    /// The servers, or else [`NoDatabase`].
    pub fn cluster(&mut self) -> Result<&mut Cluster> {
        self.cluster.as_deref_mut().context(NoDatabase)
    }
}
