//! One database: its command line, its client, and who leads.

mod client;
mod consul;
mod etcd;
mod file;
mod program;
mod template;

pub use client::{Adapters, Client, Failure, Protocol, Status, Success};
pub use file::SystemFile;
pub use program::{Version, server_command};

use std::convert::Infallible;
use std::fmt::{self, Display, Formatter};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::lab::{NodeId, Spawner};

/// What `--system` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SystemName {
    /// etcd through its v3 JSON gateway.
    Etcd,
    /// etcd through its v2 API.
    EtcdV2,
    /// Consul's KV store.
    Consul,
    /// The system that this file describes.
    File(PathBuf),
}

impl FromStr for SystemName {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<SystemName, Infallible> {
        let built_in = [SystemName::Etcd, SystemName::EtcdV2, SystemName::Consul];
        let named = built_in
            .into_iter()
            .find(|name| name.to_string().eq_ignore_ascii_case(text));
        Ok(named.unwrap_or_else(|| SystemName::File(text.into())))
    }
}

impl Display for SystemName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            SystemName::Etcd => f.write_str("etcd"),
            SystemName::EtcdV2 => f.write_str("etcd-v2"),
            SystemName::Consul => f.write_str("consul"),
            SystemName::File(path) => path.display().fmt(f),
        }
    }
}

/// How fresh a read claims to be, strongest first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Tier {
    /// A majority confirms it
    Linearizable,
    /// A node that believes it leads answers alone
    Leader,
    /// Any node answers alone
    Stale,
}

/// The user's say in how servers start.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    /// In place of the server's default.
    pub election_timeout: Option<Duration>,
    /// Consul's factor on all its Raft timeouts.
    pub raft_multiplier: Option<u8>,
    /// Appended to each server's command line.
    pub flags: Vec<String>,
}

/// How to start one node's server.
#[derive(Debug, Default)]
pub struct Launch {
    /// The program's arguments.
    pub args: Vec<String>,
    /// Its whole environment, but for `PATH`.
    pub env: Vec<(String, String)>,
    /// The name and content of each file to put in the node's folder.
    pub files: Vec<(String, String)>,
}

/// One node of a cluster that is about to start.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    /// Which node.
    pub node: NodeId,
    /// How many there are.
    pub nodes: usize,
    /// Its folder, for data and configuration.
    pub dir: &'a Path,
}

impl Member<'_> {
    fn cluster(&self) -> impl Iterator<Item = NodeId> {
        (0..self.nodes).map(NodeId::new)
    }

    fn path(&self, name: &str) -> String {
        self.dir.join(name).display().to_string()
    }
}

/// A database whose program has been found and has told its version.
#[derive(Debug)]
pub struct System {
    /// The name that reports and the store use.
    pub name: String,
    /// The server program.
    pub binary: PathBuf,
    /// Its version. A system file has none.
    pub version: Option<Version>,
    /// The read tiers that it has, strongest first.
    pub tiers: Vec<Tier>,
    server: Server,
    protocol: Protocol,
    port: u16,
}

#[derive(Debug)]
enum Server {
    Etcd,
    /// etcd 0.x, which shares little but its name with later versions.
    EarlyEtcd,
    Consul,
    File(Box<SystemFile>),
}

impl System {
    /// Finds the program and asks it for its version, inside the lab and without privileges.
    pub async fn detect(
        name: &SystemName,
        bin: Option<&Path>,
        spawner: &Spawner,
    ) -> Result<System> {
        match name {
            SystemName::Etcd | SystemName::EtcdV2 => {
                let binary = program::find(bin, "etcd")?;
                let version = program::version(&binary, "etcd", spawner).await?;
                etcd::describe(name, binary, version)
            }
            SystemName::Consul => {
                let binary = program::find(bin, "consul")?;
                let version = program::version(&binary, "consul", spawner).await?;
                Ok(consul::describe(binary, version))
            }
            SystemName::File(path) => {
                ensure!(
                    path.extension().is_some() || path.exists(),
                    "--system takes etcd, etcd-v2, consul or a TOML file, not {:?}",
                    path.display()
                );
                SystemFile::read(path)?.describe(bin)
            }
        }
    }

    /// The tier asked for, or else the strongest. Servers ignore a parameter that they do not
    /// know, so a tier that this version lacks must be refused here.
    pub fn tier(&self, asked: Option<Tier>) -> Result<Tier> {
        let tier = asked
            .or(self.tiers.first().copied())
            .context("the system has no read tier")?;
        ensure!(
            self.tiers.contains(&tier),
            "{self} has no `{tier}` reads; it has {}",
            self.tiers.iter().join(" and ")
        );
        Ok(tier)
    }

    /// The election timeout that these servers will have. Refuses what they cannot do.
    pub fn election_timeout(&self, tuning: &Tuning, nodes: usize) -> Result<Duration> {
        match &self.server {
            Server::Consul => Ok(Duration::from_secs(consul::multiplier(tuning)?.into())),
            _ if tuning.raft_multiplier.is_some() => {
                bail!("--raft-multiplier is Consul's: use --election-timeout")
            }
            Server::Etcd => etcd::election_timeout(tuning),
            Server::EarlyEtcd => etcd::early_election_timeout(tuning, nodes),
            Server::File(file) => file.election_timeout(tuning),
        }
    }

    /// How to start this member.
    pub fn launch(&self, member: Member<'_>, tuning: &Tuning) -> Result<Launch> {
        let mut launch = match &self.server {
            Server::Etcd => etcd::launch(self, member, tuning),
            Server::EarlyEtcd => etcd::launch_early(member, tuning),
            Server::Consul => consul::launch(self, member, tuning)?,
            Server::File(file) => file.launch(member, tuning)?,
        };
        launch.args.extend(tuning.flags.iter().cloned());
        Ok(launch)
    }

    /// Finds the mistakes in a system file that show only with this many nodes.
    pub fn rehearse(&self, tuning: &Tuning, nodes: usize) -> Result<()> {
        let Some(file) = self.file() else {
            return Ok(());
        };
        for node in (0..nodes).map(NodeId::new) {
            let member = Member {
                node,
                nodes,
                dir: Path::new("/"),
            };
            let rendered = file
                .launch(member, tuning)
                .and_then(|_| file.adapter(member, tuning));
            rendered.with_context(|| format!("the system file, for {node} of {nodes}"))?;
        }
        Ok(())
    }

    /// How long a healthy cluster may need to serve again after its faults end.
    pub fn recovery_time(&self) -> Duration {
        // Consul's calls between servers can hang for 10 s on a connection that a fault broke.
        Duration::from_secs(if self.protocol == Protocol::Consul {
            30
        } else {
            10
        })
    }

    /// Whether each node must have joined before the next starts.
    pub fn joins_one_by_one(&self) -> bool {
        matches!(self.server, Server::EarlyEtcd)
    }

    /// Whether its nodes tell who leads.
    pub fn knows_leader(&self) -> bool {
        !self.has_adapter() || self.file().is_some_and(|file| file.leader.is_some())
    }

    /// Whether a follower names its leader, rather than only saying that it does not lead.
    pub fn followers_name_leader(&self) -> bool {
        self.file().is_none_or(|file| file.leader.is_none())
    }

    /// Whether its client is a program of the user's.
    pub fn has_adapter(&self) -> bool {
        self.protocol == Protocol::Adapter
    }

    /// Where each node serves clients.
    pub fn endpoints(&self, nodes: usize) -> Vec<SocketAddr> {
        (0..nodes)
            .map(|index| (NodeId::new(index).address(), self.port).into())
            .collect()
    }

    /// Whether a node may send a client on to another.
    pub fn redirects(&self) -> bool {
        self.protocol == Protocol::EarlyEtcd
    }

    /// The v2 statistics name whoever last sent entries, even a deposed leader whose message came
    /// late, so the gateway is asked who leads wherever there is one.
    fn status_protocol(&self) -> Protocol {
        let etcd = self.version.filter(|_| matches!(self.server, Server::Etcd));
        etcd.and_then(etcd::gateway).unwrap_or(self.protocol)
    }

    fn file(&self) -> Option<&SystemFile> {
        match &self.server {
            Server::File(file) => Some(file),
            _ => None,
        }
    }
}

impl Display for System {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version
            .iter()
            .try_for_each(|version| write!(f, " {version}"))
    }
}
