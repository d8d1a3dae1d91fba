//! The faults in force, and the state that they give each link and process.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};

use super::{Direction, FaultKind, LinkFault, Links, ProcessAction, Shape, Step, Target};
use crate::history::FaultState;
use crate::lab::{Host, Link, LinkState, NodeId};

/// Everything that resolved steps have begun and not ended.
pub struct Faults {
    nodes: usize,
    on_links: Vec<Active>,
    paused: BTreeSet<NodeId>,
    killed: BTreeSet<NodeId>,
}

struct Active {
    step: String,
    kind: FaultKind,
    fault: LinkFault,
    links: BTreeSet<Link>,
    whole: bool,
}

/// What the lab must do to carry out a step.
#[derive(Default)]
pub struct Change {
    /// The new state of each link that the step touched.
    pub links: Vec<(Link, LinkState)>,
    /// The processes that the step acts on.
    pub processes: Vec<(ProcessAction, NodeId)>,
}

impl Faults {
    /// A healthy lab of this many nodes.
    pub fn new(nodes: usize) -> Faults {
        Faults {
            nodes,
            on_links: Vec::new(),
            paused: BTreeSet::new(),
            killed: BTreeSet::new(),
        }
    }

    /// Takes in a resolved step. One that would fault no link is an error, and changes nothing.
    pub fn apply(&mut self, step: &Step) -> Result<Change> {
        let touched = match step {
            Step::Partition(Shape::Groups(groups)) => self.begin(
                step,
                FaultKind::Partition,
                LinkFault::Cut,
                self.between_groups(groups),
            )?,
            Step::Fault(fault, links) => {
                self.begin(step, fault.kind(), *fault, self.select(links))?
            }
            Step::Heal(kind, links) => self.end(
                *kind,
                links.as_ref().map(|links| self.select(links)).as_ref(),
            ),
            Step::Process(action, target) => {
                let affected = target
                    .nodes(self.nodes)
                    .into_iter()
                    .filter(|node| self.act(*action, *node));
                return Ok(Change {
                    processes: affected.map(|node| (*action, node)).collect(),
                    ..Change::default()
                });
            }
            _ => BTreeSet::new(),
        };
        let links = touched
            .into_iter()
            .map(|link| (link, self.state_of(link)))
            .collect();
        Ok(Change {
            links,
            ..Change::default()
        })
    }

    /// What the history records after `step`.
    pub fn describe(&self, step: &Step) -> FaultState {
        let cuts = self
            .on_links
            .iter()
            .filter(|active| active.fault == LinkFault::Cut);
        let mut cut = BTreeMap::<_, Vec<_>>::new();
        for link in cuts.flat_map(|active| &active.links).sorted().dedup() {
            cut.entry(link.from.to_string())
                .or_default()
                .push(link.to.to_string());
        }
        let stopped = self
            .paused
            .union(&self.killed)
            .map(NodeId::to_string)
            .collect();
        FaultState {
            step: step.to_string(),
            active: self.active(),
            cut,
            stopped,
        }
    }

    /// The faults in force, each as a step.
    pub fn active(&self) -> Vec<String> {
        let on_links = self.on_links.iter().map(|active| match active.whole {
            true => active.step.clone(),
            false => format!("{} (in part)", active.step),
        });
        let stopped = [("pause", &self.paused), ("kill", &self.killed)]
            .into_iter()
            .filter(|(_, nodes)| !nodes.is_empty())
            .map(|(verb, nodes)| format!("{verb} {}", nodes.iter().join(",")));
        on_links.chain(stopped).collect()
    }

    fn begin(
        &mut self,
        step: &Step,
        kind: FaultKind,
        fault: LinkFault,
        links: BTreeSet<Link>,
    ) -> Result<BTreeSet<Link>> {
        ensure!(!links.is_empty(), "`{step}` touches no link");
        // A partition replaces the last one whole; any other fault replaces its kind on these links.
        let mut touched = self.end(Some(kind), (kind != FaultKind::Partition).then_some(&links));
        touched.extend(&links);
        self.on_links.push(Active {
            step: step.to_string(),
            kind,
            fault,
            links,
            whole: true,
        });
        Ok(touched)
    }

    fn end(&mut self, kind: Option<FaultKind>, links: Option<&BTreeSet<Link>>) -> BTreeSet<Link> {
        let mut ended = BTreeSet::new();
        for active in self
            .on_links
            .iter_mut()
            .filter(|active| kind.is_none_or(|kind| kind == active.kind))
        {
            let (gone, kept): (BTreeSet<_>, _) = active
                .links
                .iter()
                .partition(|link| links.is_none_or(|links| links.contains(link)));
            active.whole &= gone.is_empty();
            active.links = kept;
            ended.extend(gone);
        }
        self.on_links.retain(|active| !active.links.is_empty());
        ended
    }

    /// Whether the action changes this node.
    fn act(&mut self, action: ProcessAction, node: NodeId) -> bool {
        match action {
            ProcessAction::Pause => !self.killed.contains(&node) && self.paused.insert(node),
            ProcessAction::Resume => self.paused.remove(&node),
            ProcessAction::Kill => {
                self.paused.remove(&node);
                self.killed.insert(node)
            }
            ProcessAction::Restart => self.killed.remove(&node),
        }
    }

    fn state_of(&self, link: Link) -> LinkState {
        let mut state = LinkState::default();
        for active in self
            .on_links
            .iter()
            .filter(|active| active.links.contains(&link))
        {
            match active.fault {
                LinkFault::Cut => state.cut = true,
                LinkFault::Hold => state.hold = true,
                LinkFault::Delay(time) => state.delay = time,
                LinkFault::Jitter(time) => state.jitter = time,
                LinkFault::Loss(share) => state.loss = share,
                LinkFault::Duplicate(share) => state.duplicate = share,
                LinkFault::Reorder(share) => state.reorder = share,
                LinkFault::Corrupt(share) => state.corrupt = share,
                LinkFault::Rate(bits) => state.rate = Some(bits),
            }
        }
        state
    }

    fn select(&self, links: &Links) -> BTreeSet<Link> {
        let peers = links.peers.hosts(self.nodes);
        let mut selected = BTreeSet::new();
        for (host, &peer) in
            iproduct!(links.hosts.hosts(self.nodes), &peers).filter(|(host, peer)| host != *peer)
        {
            if links.direction != Direction::From {
                selected.insert(Link {
                    from: host,
                    to: peer,
                });
            }
            if links.direction != Direction::To {
                selected.insert(Link {
                    from: peer,
                    to: host,
                });
            }
        }
        selected
    }

    fn between_groups(&self, groups: &[Target]) -> BTreeSet<Link> {
        let groups: Vec<_> = groups.iter().map(|group| group.hosts(self.nodes)).collect();
        let listed = |host| groups.iter().any(|group| group.contains(&host));
        let together = |from, to| {
            groups
                .iter()
                .any(|group| group.contains(&from) && group.contains(&to))
        };
        let hosts = (0..self.nodes).map(|index| Host::Node(NodeId::new(index)));
        iproduct!(hosts.clone(), hosts)
            .filter(|&(from, to)| !together(from, to) && (listed(from) || listed(to)))
            .map(|(from, to)| Link { from, to })
            .collect()
    }
}
