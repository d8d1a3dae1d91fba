//! Removing a node from its cluster, adding it back empty, and restarting it on another program.
//!
//! A change of members goes through the cluster's own log, so under other faults it may not be
//! confirmed in time. Each node therefore remembers how far it has come, and the next step goes on
//! from there. Two rules keep the data safe. A node is erased only once a majority has agreed that
//! it is no member. And only one node at a time is on its way in or out, since two empty nodes at
//! old addresses could give their votes to a member that has missed both changes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};

use super::dice::{ClusterShape, Dice};
use super::family::{Family, Injector, Missed, Testbed};
use crate::history::FaultState;
use crate::lab::NodeId;
use crate::plan::{End, Ending, Fault, Kind, Parameters, Role, Scope, Target, Words};
use crate::system::{Cluster, Members, Suffrage};
use crate::workload::Failure;

/// Removes a node from the cluster, and stops it.
pub const MEMBER: Kind = Kind {
    name: "member",
    ended_by: Some(Ending::Rejoin),
};
/// Restarts a node on the second program. Databases do not support the way back.
pub const UPGRADE: Kind = Kind {
    name: "upgrade",
    ended_by: None,
};

/// Of two members, one that is stopped before its removal is confirmed leaves no majority for ever.
const FEWEST_MEMBERS: usize = 3;
const INTERVAL: Duration = Duration::from_millis(100);
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(2);

#[derive(Debug)]
struct Change {
    kind: Kind,
    optional: bool,
}

impl Parameters for Change {
    fn amount(&self) -> String {
        if self.kind == MEMBER { "remove" } else { "" }.into()
    }

    fn is_optional(&self) -> bool {
        self.optional
    }
}

pub(super) struct MemberFaults;

impl Family for MemberFaults {
    fn kinds(&self) -> &'static [Kind] {
        &[MEMBER, UPGRADE]
    }

    fn parse(&self, kind: Kind, words: &mut Words) -> Result<Fault> {
        let optional = words.flag("--optional");
        ensure!(
            kind == UPGRADE || words.take().as_deref() == Some("remove"),
            "expected `member remove NODES`; `rejoin` adds them back"
        );
        let scope = Scope::Nodes(words.nodes()?);
        Ok(Fault::new(kind, scope, Change { kind, optional }))
    }

    fn allows(&self, kind: Kind, cluster: ClusterShape) -> Result<()> {
        if kind == UPGRADE {
            ensure!(
                cluster.has_upgrade,
                "`upgrade` needs a second program: give it with --upgrade-bin"
            );
            return Ok(());
        }
        ensure!(
            cluster.changes_members,
            "netsplit cannot change this system's members: it can for etcd from 3.1, Consul, and a system file with [members]"
        );
        ensure!(
            cluster.nodes >= FEWEST_MEMBERS,
            "the fault `member` needs at least {FEWEST_MEMBERS} nodes"
        );
        Ok(())
    }

    fn draw(&self, kind: Kind, target: Target, _: &mut Dice) -> Fault {
        let optional = true;
        Fault::new(kind, Scope::Nodes(target), Change { kind, optional })
    }

    fn draw_aimed(&self, kind: Kind, at_leader: bool, dice: &mut Dice) -> Fault {
        let role = match kind {
            UPGRADE => Role::NotUpgraded,
            _ if at_leader => Role::Leader,
            _ => Role::One,
        };
        self.draw(kind, role.into(), dice)
    }

    fn takes_nodes_in_turn(&self) -> bool {
        true
    }

    fn restarts_nodes(&self, kind: Kind) -> bool {
        kind == UPGRADE
    }

    fn injector(&self) -> Box<dyn Injector> {
        Box::<MemberInjector>::default()
    }
}

/// Where a node is between one membership and the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Its removal was asked for, and is not confirmed.
    Leaving,
    Removed,
    /// It is empty, and the cluster may have been told to expect it.
    Erased,
    /// It has been started, and is not yet seen to vote.
    Joining,
}

#[derive(Default)]
struct MemberInjector {
    stages: BTreeMap<NodeId, Stage>,
    /// The nodes whose removal has been confirmed at some time, perhaps only at their `rejoin`.
    confirmed: BTreeSet<NodeId>,
    /// Why the last request failed.
    obstacle: Option<Failure>,
}

#[async_trait(?Send)]
impl Injector for MemberInjector {
    async fn begin(&mut self, fault: &Fault, testbed: &mut Testbed<'_>) -> Result<bool> {
        let mut changed = false;
        for node in fault.scope.nodes(testbed.nodes()) {
            if self.stages.contains_key(&node) {
                continue;
            } else if fault.kind == UPGRADE {
                changed |= testbed.cluster()?.upgrade(node, UPGRADE).await?;
            } else if self.stages.is_empty() || !fault.is_optional() {
                self.remove(node, testbed).await?;
                changed = true;
            }
        }
        Ok(changed)
    }

    async fn end(&mut self, end: &End, testbed: &mut Testbed<'_>) -> Result<bool> {
        let mut nodes = end.nodes(testbed.nodes());
        nodes.retain(|node| end.ends(MEMBER) && self.stages.contains_key(node));
        for &node in &nodes {
            let patience = testbed.patience.clone();
            let rejoined = patience.bound(self.rejoin(node, testbed.cluster()?)).await;
            rejoined.with_context(|| self.missed(format!("{node} has not rejoined")))??;
        }
        Ok(!nodes.is_empty())
    }

    fn describe(&self, _: &Testbed<'_>, state: &mut FaultState) {
        for (node, stage) in &self.stages {
            state.active.push(match stage {
                Stage::Leaving => format!("member remove {node} (not confirmed)"),
                Stage::Removed | Stage::Erased => format!("member remove {node}"),
                Stage::Joining => format!("member remove {node} (rejoining)"),
            });
            // Until its removal is confirmed, a majority may still have to be found without it.
            state
                .removed
                .extend((*stage != Stage::Leaving).then(|| node.to_string()));
        }
    }

    fn late_hits(&self) -> Vec<(Kind, NodeId)> {
        self.confirmed.iter().map(|&node| (MEMBER, node)).collect()
    }
}

impl MemberInjector {
    fn missed(&self, what: String) -> Missed {
        match &self.obstacle {
            Some(failure) => Missed(format!("{what} in time (the last error: {failure})")),
            None => Missed(format!("{what} in time")),
        }
    }

    async fn remove(&mut self, node: NodeId, testbed: &mut Testbed<'_>) -> Result<()> {
        let (patience, cluster) = (testbed.patience.clone(), testbed.cluster()?);
        let members = cluster.members().len();
        if members < FEWEST_MEMBERS {
            let why = format!("{node} cannot be removed, since only {members} members are left");
            return Err(Missed(why).into());
        }
        self.obstacle = None;
        let removal = async {
            self.finish_other_than(node, cluster).await?;
            // Unless a majority of the others can serve, the cluster is left as it is.
            let majority = (cluster.members().len() - 1) / 2 + 1;
            self.agreed_by(majority, node, cluster, &*cluster.membership()?)
                .await;
            self.stages.insert(node, Stage::Leaving);
            cluster.set_outside(node, Some(MEMBER));
            self.confirm_removal(node, cluster).await
        };
        let removed = patience.bound(removal).await;
        if self.stages.contains_key(&node) {
            cluster.retire(node, MEMBER).await?;
        }
        removed.with_context(|| self.missed(format!("the cluster did not remove {node}")))?
    }

    async fn rejoin(&mut self, node: NodeId, cluster: &mut Cluster) -> Result<()> {
        self.obstacle = None;
        self.finish_other_than(node, cluster).await?;
        self.join(node, cluster).await
    }

    /// Completes the change that an earlier step left half done, if there is one.
    async fn finish_other_than(&mut self, node: NodeId, cluster: &mut Cluster) -> Result<()> {
        for (other, stage) in self.stages.clone() {
            match stage {
                _ if other == node => {}
                Stage::Leaving => self.confirm_removal(other, cluster).await?,
                Stage::Erased | Stage::Joining => self.join(other, cluster).await?,
                Stage::Removed => {}
            }
        }
        Ok(())
    }

    async fn confirm_removal(&mut self, node: NodeId, cluster: &Cluster) -> Result<()> {
        let members = cluster.membership()?;
        while let (via, Some(_)) = self.agreed(node, cluster, &*members).await {
            self.note(members.remove(via, node, attempt(cluster)).await)
                .await;
        }
        self.stages.insert(node, Stage::Removed);
        self.confirmed.insert(node);
        Ok(())
    }

    async fn join(&mut self, node: NodeId, cluster: &mut Cluster) -> Result<()> {
        let members = cluster.membership()?;
        while let Some(stage) = self.stages.get(&node) {
            match stage {
                // Once more, since Consul takes back a removed node that it still believes alive.
                Stage::Leaving | Stage::Removed => {
                    self.confirm_removal(node, cluster).await?;
                    let erased = cluster.erase(node).await;
                    let failure = |error| Failure::Refused(format!("{error:#}").into());
                    if self.note(erased.map_err(failure)).await.is_some() {
                        self.stages.insert(node, Stage::Erased);
                    }
                }
                Stage::Erased => {
                    let (via, _) = self.agreed(node, cluster, &*members).await;
                    let added = members.add(via, node, attempt(cluster)).await;
                    if self.note(added).await.is_some() {
                        self.stages.insert(node, Stage::Joining);
                    }
                }
                Stage::Joining => {
                    // etcd exits if it cannot reach a member that knows of it, so it is started again.
                    cluster.start_retired(node)?;
                    sleep(INTERVAL).await;
                    match self.agreed(node, cluster, &*members).await {
                        (via, Some(Suffrage::Learner)) => {
                            self.note(members.promote(via, node, attempt(cluster)).await)
                                .await;
                        }
                        (_, Some(Suffrage::Voter)) => {
                            let own = self.note(members.list(node, attempt(cluster)).await).await;
                            if own.is_some_and(|own| own.get(&node) == Some(&Suffrage::Voter)) {
                                self.stages.remove(&node);
                                cluster.set_outside(node, None);
                            }
                        }
                        (_, None) => {}
                    }
                }
            }
        }
        Ok(())
    }

    /// Asks the other members until one is in touch with a majority. Returns it, and what it says of `node`.
    async fn agreed(
        &mut self,
        node: NodeId,
        cluster: &Cluster,
        members: &dyn Members,
    ) -> (NodeId, Option<Suffrage>) {
        self.agreed_by(1, node, cluster, members).await
    }

    /// The same once so many of them are.
    async fn agreed_by(
        &mut self,
        needed: usize,
        node: NodeId,
        cluster: &Cluster,
        members: &dyn Members,
    ) -> (NodeId, Option<Suffrage>) {
        loop {
            let others = cluster.members().into_iter().filter(|via| *via != node);
            let ask = async |via| {
                let listed = members.list(via, attempt(cluster)).await?;
                Ok((via, listed.get(&node).copied()))
            };
            let (mut answers, mut answered) = (others.map(ask).collect::<FuturesUnordered<_>>(), 0);
            while let Some(answer) = answers.next().await {
                match answer {
                    Ok(answer) if answered + 1 == needed => return answer,
                    Ok(_) => answered += 1,
                    Err(failure) => self.obstacle = Some(failure),
                }
            }
            sleep(INTERVAL).await;
        }
    }

    /// Remembers a failure, and waits a moment after it.
    async fn note<T>(&mut self, outcome: Result<T, Failure>) -> Option<T> {
        let result = outcome.map_err(|failure| self.obstacle = Some(failure));
        if result.is_err() {
            sleep(INTERVAL).await;
        }
        result.ok()
    }
}

/// The deadline of one request. One that went to a leader that is gone never returns.
fn attempt(cluster: &Cluster) -> Instant {
    let election_timeout = cluster.system().facts().election_timeout;
    Instant::now() + election_timeout.max(SHORTEST_ATTEMPT)
}
