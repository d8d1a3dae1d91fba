//! The steps of a plan, and how each is written.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use itertools::Itertools;
use strum::{Display, EnumString, VariantArray, VariantNames};

use super::Shape;
use super::units::{format_bit_rate, format_duration, format_share};
use crate::lab::NodeId;
use crate::workload::Rate;

/// One line of a plan.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Replaces the partition in force.
    Partition(Shape),
    /// Adds a fault to some links.
    Fault(LinkFault, Links),
    /// Ends link faults: of one kind or all, on some links or all.
    Heal(Option<FaultKind>, Option<Links>),
    /// Acts on node processes.
    Process(ProcessAction, Target),
    /// Binds one name to all of a target's nodes, or several names to one each.
    Let(Vec<String>, Target),
    /// Lets time pass.
    Sleep(Duration),
    /// Waits for a condition.
    Wait {
        /// What must come to hold.
        condition: Condition,
        /// The deadline, if not the run's recovery time.
        within: Option<Duration>,
        /// Whether the plan goes on past a missed deadline.
        optional: bool,
    },
    /// Sends reads or writes of the plan's own.
    Request(Request),
    /// Controls the background load.
    Load(Load),
}

/// A kind of fault, as `--faults` and `heal` name it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantNames, VariantArray,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[allow(missing_docs)]
pub enum FaultKind {
    Partition,
    Cut,
    Hold,
    Delay,
    Jitter,
    Loss,
    Duplicate,
    Reorder,
    Corrupt,
    Rate,
    Pause,
    Kill,
}

impl FaultKind {
    /// Whether it acts on links rather than processes.
    pub fn is_on_links(self) -> bool {
        !matches!(self, FaultKind::Pause | FaultKind::Kill)
    }
}

/// A fault of a directed link. Shares run from 0 to 1, and a rate is in bits a second.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum LinkFault {
    Cut,
    Hold,
    Delay(Duration),
    Jitter(Duration),
    Loss(f64),
    Duplicate(f64),
    Reorder(f64),
    Corrupt(f64),
    Rate(u64),
}

impl LinkFault {
    /// Its kind.
    pub fn kind(self) -> FaultKind {
        match self {
            LinkFault::Cut => FaultKind::Cut,
            LinkFault::Hold => FaultKind::Hold,
            LinkFault::Delay(_) => FaultKind::Delay,
            LinkFault::Jitter(_) => FaultKind::Jitter,
            LinkFault::Loss(_) => FaultKind::Loss,
            LinkFault::Duplicate(_) => FaultKind::Duplicate,
            LinkFault::Reorder(_) => FaultKind::Reorder,
            LinkFault::Corrupt(_) => FaultKind::Corrupt,
            LinkFault::Rate(_) => FaultKind::Rate,
        }
    }
}

/// What a step does to a node's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum ProcessAction {
    /// SIGSTOP.
    Pause,
    /// SIGCONT, for those that are paused.
    Resume,
    /// SIGKILL.
    Kill,
    /// Starts those that were killed, on the same data.
    Restart,
}

/// A way to name hosts.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// Every node.
    All,
    /// The host that all clients share.
    Clients,
    /// The node that leads when the step is reached.
    Leader,
    /// One other node, drawn from the seed.
    Follower,
    /// Every node but the leader.
    Followers,
    /// Any one node, drawn from the seed.
    One,
    /// The largest minority, drawn from the seed.
    Minority,
    /// The smallest majority, drawn from the seed.
    Majority,
    /// The nodes that `let` bound to this name.
    #[strum(to_string = "{0}")]
    Named(String),
    /// That node.
    #[strum(to_string = "{0}")]
    Node(NodeId),
}

/// The hosts of all these roles together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(pub Vec<Role>);

impl From<Role> for Target {
    fn from(role: Role) -> Target {
        Target(vec![role])
    }
}

impl FromIterator<NodeId> for Target {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Target {
        Target(nodes.into_iter().sorted().map(Role::Node).collect())
    }
}

/// The directed links between two sets of hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Links {
    /// One end.
    pub hosts: Target,
    /// Which way, as seen from `hosts`.
    pub direction: Direction,
    /// The other end.
    pub peers: Target,
}

impl Links {
    /// The links between `hosts` and all other nodes, both ways.
    pub fn of(hosts: impl Into<Target>) -> Links {
        Links {
            hosts: hosts.into(),
            direction: Direction::With,
            peers: Role::All.into(),
        }
    }
}

/// Which of the two links between a host and a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    /// From the host to the peer.
    To,
    /// From the peer to the host.
    From,
    /// Both.
    With,
}

/// What `wait` waits for.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Condition {
    /// A majority names one leader.
    Leader,
    /// A majority names a leader other than the one that the plan last meant by `leader`.
    NewLeader,
    /// Some node names no leader.
    Election,
    /// A write through one of these nodes is acknowledged.
    #[strum(to_string = "write {0}")]
    Write(Target),
    /// The plan's background requests have all ended.
    Requests,
    /// Every node answers and agrees.
    Recovery,
}

/// Reads or writes that a plan sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// A write of a new value, rather than a read.
    pub write: bool,
    /// Each of these nodes is asked.
    pub nodes: Target,
    /// The register.
    pub key: usize,
    /// How many requests go to each node at once.
    pub times: usize,
    /// Whether the plan goes on without their replies.
    pub background: bool,
}

impl Request {
    /// Reads of the first register that the plan does not wait for.
    pub fn background_reads(nodes: impl Into<Target>, times: usize) -> Step {
        Step::Request(Request {
            write: false,
            nodes: nodes.into(),
            key: 0,
            times,
            background: true,
        })
    }
}

/// The state of the background load.
#[derive(Clone, Copy, Debug, PartialEq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Load {
    /// No new operations.
    Off,
    /// The run's own rate.
    On,
    /// Another rate.
    #[strum(to_string = "{0}")]
    At(Rate),
}

impl Step {
    /// The first word of the step.
    pub fn verb(&self) -> String {
        self.to_string().split(' ').take(1).collect()
    }

    /// The kind of fault that the step begins, if it begins one.
    pub fn begins(&self) -> Option<FaultKind> {
        match self {
            Step::Partition(_) => Some(FaultKind::Partition),
            Step::Fault(fault, _) => Some(fault.kind()),
            Step::Process(ProcessAction::Pause, _) => Some(FaultKind::Pause),
            Step::Process(ProcessAction::Kill, _) => Some(FaultKind::Kill),
            _ => None,
        }
    }

    /// The step that ends every fault of one kind.
    pub fn ending(kind: FaultKind) -> Step {
        match kind {
            FaultKind::Pause => Step::Process(ProcessAction::Resume, Role::All.into()),
            FaultKind::Kill => Step::Process(ProcessAction::Restart, Role::All.into()),
            _ => Step::Heal(Some(kind), None),
        }
    }

    /// Every target that the step names.
    pub fn targets_mut(&mut self) -> Vec<&mut Target> {
        match self {
            Step::Partition(Shape::Groups(groups)) => groups.iter_mut().collect(),
            Step::Fault(_, links) | Step::Heal(_, Some(links)) => {
                vec![&mut links.hosts, &mut links.peers]
            }
            Step::Process(_, target)
            | Step::Let(_, target)
            | Step::Request(Request { nodes: target, .. })
            | Step::Wait {
                condition: Condition::Write(target),
                ..
            } => vec![target],
            _ => Vec::new(),
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Step::Partition(shape) => write!(f, "partition {shape}"),
            Step::Fault(fault, links) => write!(f, "{fault} {links}"),
            Step::Heal(kind, links) => {
                match kind {
                    Some(FaultKind::Hold) => write!(f, "release")?,
                    Some(kind) => write!(f, "heal {kind}")?,
                    None => write!(f, "heal")?,
                }
                links.iter().try_for_each(|links| write!(f, " {links}"))
            }
            Step::Process(action, target) => write!(f, "{action} {target}"),
            Step::Let(names, target) => write!(f, "let {} = {target}", names.join(",")),
            Step::Sleep(time) => write!(f, "sleep {}", format_duration(*time)),
            Step::Wait {
                condition,
                within,
                optional,
            } => {
                write!(f, "wait {condition}")?;
                if let Some(time) = within {
                    write!(f, " --within {}", format_duration(*time))?;
                }
                f.write_str(if *optional { " --optional" } else { "" })
            }
            Step::Request(Request {
                write,
                nodes,
                key,
                times,
                background,
            }) => {
                write!(f, "{} {nodes}", if *write { "write" } else { "read" })?;
                if *key != 0 {
                    write!(f, " --key {key}")?;
                }
                if *times != 1 {
                    write!(f, " --times {times}")?;
                }
                f.write_str(if *background { " &" } else { "" })
            }
            Step::Load(load) => write!(f, "load {load}"),
        }
    }
}

impl Display for LinkFault {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let amount = match *self {
            LinkFault::Cut | LinkFault::Hold => return self.kind().fmt(f),
            LinkFault::Delay(time) | LinkFault::Jitter(time) => format_duration(time),
            LinkFault::Loss(share)
            | LinkFault::Duplicate(share)
            | LinkFault::Reorder(share)
            | LinkFault::Corrupt(share) => format_share(share),
            LinkFault::Rate(bits) => format_bit_rate(bits),
        };
        write!(f, "{} {amount}", self.kind())
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().format(",").fmt(f)
    }
}

impl Display for Links {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.direction == Direction::With && self.peers.0 == [Role::All] {
            return self.hosts.fmt(f);
        }
        write!(f, "{} --{} {}", self.hosts, self.direction, self.peers)
    }
}
