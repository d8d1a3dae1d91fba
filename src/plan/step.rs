//! The steps of a plan, and how each is written.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use strum::Display;

use super::fault::{End, Fault, Kind};
use super::phrase::Phrase;
use super::target::{Role, Target};
use super::units::{Rate, format_duration};

/// One line of a plan.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Begins a fault.
    Fault(Fault),
    /// Ends faults.
    End(End),
    /// Binds one name to all of a target's nodes, or several names to one each.
    Let {
        /// The names.
        names: Vec<String>,
        /// The nodes.
        target: Target,
        /// Whether to leave out nodes that are paused or down, and take another if that leaves none.
        running: bool,
    },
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
    /// Sends operations of the plan's own.
    Request(Request),
    /// Controls the background load.
    Load(Load),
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
    /// A node prints a line.
    #[strum(to_string = "log {0}")]
    Log(LogLine),
}

/// The line that `wait log` waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    /// What it says.
    pub phrase: Phrase,
    /// The nodes that may print it.
    pub nodes: Target,
    /// The name to bind to the node that does.
    pub name: Option<String>,
}

impl Display for LogLine {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.phrase.fmt(f)?;
        if self.nodes.0 != [Role::All] {
            write!(f, " --on {}", self.nodes)?;
        }
        let mut name = self.name.iter();
        name.try_for_each(|name| write!(f, " --as {name}"))
    }
}

/// Operations that a plan sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// `read`, `write`, or another verb of the workload's.
    pub verb: &'static str,
    /// Each of these nodes is asked.
    pub nodes: Target,
    /// The words that the workload makes an operation of, such as `--key` and `1`.
    pub arguments: Vec<String>,
    /// How many requests go to each node at once.
    pub times: usize,
    /// Whether the plan goes on without their replies.
    pub background: bool,
}

impl Request {
    /// One request to each node, which the plan waits for.
    pub fn new(verb: &'static str, nodes: impl Into<Target>) -> Request {
        Request {
            verb,
            nodes: nodes.into(),
            arguments: Vec::new(),
            times: 1,
            background: false,
        }
    }

    /// Requests that the plan does not wait for.
    pub fn background(verb: &'static str, nodes: impl Into<Target>, times: usize) -> Step {
        Step::Request(Request {
            times,
            background: true,
            ..Request::new(verb, nodes)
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
    /// A plain `let`.
    pub fn bind(names: Vec<String>, target: impl Into<Target>) -> Step {
        Step::Let {
            names,
            target: target.into(),
            running: false,
        }
    }

    /// The first word of the step.
    pub fn verb(&self) -> String {
        self.to_string().split(' ').take(1).collect()
    }

    /// The kind of fault that the step begins, if it begins one.
    pub fn begins(&self) -> Option<Kind> {
        match self {
            Step::Fault(fault) => Some(fault.kind),
            _ => None,
        }
    }

    /// Whether the plan goes on if the cluster does not let the step happen in time.
    pub fn is_optional(&self) -> bool {
        match self {
            Step::Fault(fault) => fault.is_optional(),
            Step::End(End { optional, .. }) | Step::Wait { optional, .. } => *optional,
            _ => false,
        }
    }

    /// Every target that the step names.
    pub fn targets_mut(&mut self) -> Vec<&mut Target> {
        match self {
            Step::Fault(fault) => fault.scope.targets_mut(),
            Step::End(End {
                links: Some(links), ..
            }) => vec![&mut links.hosts, &mut links.peers],
            Step::Let { target, .. }
            | Step::Request(Request { nodes: target, .. })
            | Step::Wait {
                condition: Condition::Write(target) | Condition::Log(LogLine { nodes: target, .. }),
                ..
            } => vec![target],
            Step::End(_) | Step::Sleep(_) | Step::Wait { .. } | Step::Load(_) => Vec::new(),
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Step::Fault(fault) => fault.fmt(f),
            Step::End(end) => end.fmt(f),
            Step::Let {
                names,
                target,
                running,
            } => {
                write!(f, "let {} = {target}", names.join(","))?;
                f.write_str(if *running { " --running" } else { "" })
            }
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
                verb,
                nodes,
                arguments,
                times,
                background,
            }) => {
                write!(f, "{verb} {nodes}")?;
                arguments.iter().try_for_each(|word| write!(f, " {word}"))?;
                if *times != 1 {
                    write!(f, " --times {times}")?;
                }
                f.write_str(if *background { " &" } else { "" })
            }
            Step::Load(load) => write!(f, "load {load}"),
        }
    }
}
