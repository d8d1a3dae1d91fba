//! Binding a step's roles to nodes.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::fault::{Fault, Scope};
use super::shape::{Shape, minority};
use super::step::{Condition, Step};
use super::target::{Role, Target};
use crate::lab::NodeId;

/// What a step's roles depend on, as it is when the step is reached.
#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    /// The leader, if anything tells.
    pub leader: Option<NodeId>,
    /// The nodes that are paused or down.
    pub stopped: Vec<NodeId>,
    /// The nodes that are not members. Only their own names, or one from `let`, still mean them.
    pub removed: Vec<NodeId>,
    /// The nodes that run the second program.
    pub upgraded: Vec<NodeId>,
    /// The host that has last claimed each of an application's roles.
    pub claims: BTreeMap<String, NodeId>,
}

/// Hosts without a server, which are numbered after the nodes. Only their names mean them.
#[derive(Clone, Debug)]
pub struct FurtherHosts {
    /// For each, the node whose side it is on in a partition that names none of them.
    pub beside: Vec<NodeId>,
    /// The names that they go by.
    pub names: Vec<(String, Vec<NodeId>)>,
}

impl FurtherHosts {
    /// None at all.
    pub const NONE: FurtherHosts = FurtherHosts {
        beside: Vec::new(),
        names: Vec::new(),
    };
}

/// The names that a plan has bound so far, and the chance that fills its other roles.
pub struct Roles {
    nodes: usize,
    further: FurtherHosts,
    chance: ChaCha8Rng,
    bound: HashMap<String, Vec<NodeId>>,
    last_leader: Option<NodeId>,
}

impl Roles {
    /// For a lab of this many nodes.
    pub fn new(nodes: usize, seed: u64) -> Roles {
        Roles {
            nodes,
            further: FurtherHosts::NONE,
            chance: ChaCha8Rng::seed_from_u64(seed),
            bound: HashMap::new(),
            last_leader: None,
        }
    }

    /// The same with further hosts.
    pub fn among(self, further: &FurtherHosts) -> Roles {
        Roles {
            further: further.clone(),
            bound: further.names.iter().cloned().collect(),
            ..self
        }
    }

    /// The number of nodes and further hosts.
    pub fn hosts(&self) -> usize {
        self.nodes + self.further.beside.len()
    }

    /// The node that the plan last meant by `leader`.
    pub fn last_leader(&self) -> Option<NodeId> {
        self.last_leader
    }

    /// Makes `leader` the one that `wait new-leader` waits to see replaced.
    pub fn note_leader(&mut self, leader: Option<NodeId>) {
        self.last_leader = leader;
    }

    /// The same step with only node names, `all` and `clients` in it. A `let` binds its names.
    pub fn resolve(&mut self, step: &Step, cluster: &ClusterView) -> Result<Step> {
        let (mut step, leader) = (step.clone(), cluster.leader);
        if let Step::Fault(Fault {
            scope: Scope::Partition(shape),
            ..
        }) = &mut step
        {
            let mut order = self.shuffled_members(cluster);
            if order.len() < shape.fewest_nodes() {
                order.extend(&cluster.removed);
            }
            if *shape == Shape::LeaderMinority {
                let leader = self.leader(leader)?;
                order.sort_by_key(|node| *node != leader);
            }
            *shape = Shape::Groups(shape.groups(&order)?);
        }
        let all = match &step {
            Step::End(_) => Role::All.into(),
            // Links outlast a node's absence from the members.
            Step::Fault(Fault {
                scope: Scope::Links(_) | Scope::Partition(_),
                ..
            }) => self.all_but(&[]),
            _ => self.all_but(&cluster.removed),
        };
        for target in step.targets_mut() {
            let mut roles = Vec::new();
            for role in &target.0 {
                match role {
                    Role::Clients => roles.push(Role::Clients),
                    Role::All => roles.extend(all.0.iter().cloned()),
                    _ => roles.extend(Target::from_iter(self.fill(role, cluster)?).0),
                }
            }
            ensure!(
                !roles.is_empty(),
                "`{target}` is nobody in a lab of one node"
            );
            *target = Target(roles);
        }
        if let Step::Fault(Fault {
            scope: Scope::Partition(Shape::Groups(groups)),
            ..
        }) = &mut step
        {
            self.place_further_hosts(groups);
        }
        if let Step::Let {
            names,
            target,
            running,
        } = &mut step
        {
            if *running {
                self.keep_running(target, cluster);
            }
            self.bind(names, target)?;
        }
        if let Step::Wait {
            condition: Condition::Log(line),
            ..
        } = &step
        {
            let hosts = line.nodes.nodes(self.hosts());
            let first = hosts.first().context("`wait log` is for nodes")?;
            // If the line never comes and the plan goes on, the name must still mean a node.
            self.name_node(line.name.as_deref(), *first)?;
        }
        Ok(step)
    }

    /// Binds a name, if there is one, to a node.
    pub fn name_node(&mut self, name: Option<&str>, node: NodeId) -> Result<()> {
        name.map_or(Ok(()), |name| {
            self.bind(&[name.into()], &mut Role::Node(node).into())
        })
    }

    fn all_but(&self, left_out: &[NodeId]) -> Target {
        if left_out.is_empty() && self.hosts() == self.nodes {
            return Role::All.into();
        }
        let nodes = (0..self.nodes).map(NodeId::new);
        nodes.filter(|node| !left_out.contains(node)).collect()
    }

    /// Each further host goes with its node, unless the partition names some of them itself.
    fn place_further_hosts(&self, groups: &mut [Target]) {
        let mut named = groups.iter().flat_map(|group| group.nodes(self.hosts()));
        if named.any(|host| host.index() >= self.nodes) {
            return;
        }
        for (host, node) in (self.nodes..).map(NodeId::new).zip(&self.further.beside) {
            for group in groups
                .iter_mut()
                .filter(|group| group.0.contains(&Role::Node(*node)))
            {
                group.0.push(Role::Node(host));
            }
        }
    }

    /// Leaves the target as it is if no node runs.
    fn keep_running(&mut self, target: &mut Target, cluster: &ClusterView) {
        let runs =
            |node: &NodeId| !cluster.stopped.contains(node) && !cluster.removed.contains(node);
        let other = self.shuffled().into_iter().find(runs);
        let running: Target = target
            .nodes(self.hosts())
            .into_iter()
            .filter(runs)
            .collect();
        if !running.0.is_empty() {
            *target = running;
        } else if let Some(node) = other {
            *target = Role::Node(node).into();
        }
    }

    fn bind(&mut self, names: &[String], target: &mut Target) -> Result<()> {
        if let Some((name, _)) = self
            .further
            .names
            .iter()
            .find(|(name, _)| names.contains(name))
        {
            bail!("{name:?} already has a meaning in the system file: choose another name");
        }
        let nodes = target.nodes(self.hosts());
        if let [name] = names {
            self.bound.insert(name.clone(), nodes);
            return Ok(());
        }
        ensure!(
            names.len() <= nodes.len(),
            "{} names need as many nodes, and there are {}",
            names.len(),
            nodes.len()
        );
        let drawn = self
            .shuffled()
            .into_iter()
            .chain((self.nodes..self.hosts()).map(NodeId::new))
            .filter(|node| nodes.contains(node));
        target.0.clear();
        for (name, node) in names.iter().zip(drawn) {
            self.bound.insert(name.clone(), vec![node]);
            target.0.push(Role::Node(node));
        }
        Ok(())
    }

    fn fill(&mut self, role: &Role, cluster: &ClusterView) -> Result<Vec<NodeId>> {
        let (leader, members) = (cluster.leader, self.nodes - cluster.removed.len());
        let count = match role {
            Role::Node(node) if node.index() < self.hosts() => return Ok(vec![*node]),
            Role::Node(node) => bail!("there is no {node} in a lab of {} nodes", self.nodes),
            Role::Named(name) => {
                let claimant = cluster.claims.get(name).map(|host| vec![*host]);
                let nodes = claimant.or_else(|| self.bound.get(name).cloned());
                return nodes.with_context(|| {
                    format!("`{name}` is not a node, a role, or a name that `let` has bound")
                });
            }
            Role::Leader => return Ok(vec![self.leader(leader)?]),
            Role::Follower | Role::One | Role::NotUpgraded => 1,
            Role::Minority => minority(members),
            Role::Majority => members / 2 + 1,
            Role::All | Role::Followers => members,
            Role::Clients => 0,
        };
        // Always the same draws, so that who leads does not shift the seed's later choices.
        let mut nodes = self.shuffled_members(cluster);
        if *role == Role::NotUpgraded {
            nodes.sort_by_key(|node| cluster.upgraded.contains(node));
        } else if matches!(role, Role::Follower | Role::Followers) {
            let leader = self.leader(leader)?;
            nodes.retain(|node| *node != leader);
        }
        nodes.truncate(count);
        Ok(nodes)
    }

    fn leader(&mut self, leader: Option<NodeId>) -> Result<NodeId> {
        self.last_leader = leader;
        leader.context("this step needs the leader, and nothing here tells who leads")
    }

    fn shuffled_members(&mut self, cluster: &ClusterView) -> Vec<NodeId> {
        let mut nodes = self.shuffled();
        nodes.retain(|node| !cluster.removed.contains(node));
        nodes
    }

    fn shuffled(&mut self) -> Vec<NodeId> {
        let mut nodes: Vec<_> = (0..self.nodes).map(NodeId::new).collect();
        nodes.shuffle(&mut self.chance);
        nodes
    }
}
