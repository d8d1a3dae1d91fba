//! A system that the user describes in TOML.

use std::collections::BTreeMap;
use std::io::Read;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;

use super::template::{Scope, Template};
use super::{Launch, Member, Protocol, Server, System, Tier, Tuning, program};

const MAX_BYTES: u64 = 256 << 10;

/// The content of a system file.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SystemFile {
    name: FileName,
    reads: Option<Tiers>,
    election_timeout_ms: Option<NonZeroU16>,
    node: NodeSection,
    pub(super) ready: Option<Probe>,
    pub(super) leader: Option<Probe>,
    client: ClientSection,
    #[serde(skip)]
    folder: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeSection {
    program: PathBuf,
    #[serde(default)]
    args: Vec<Template>,
    #[serde(default)]
    env: BTreeMap<String, Template>,
    #[serde(default)]
    files: BTreeMap<FileName, Template>,
}

/// A question over TCP: the answer is yes if the node's reply contains `expect`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Probe {
    pub(super) port: NonZeroU16,
    #[serde(default)]
    pub(super) send: String,
    #[serde(default)]
    pub(super) expect: String,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "ClientFields")]
enum ClientSection {
    BuiltIn(Protocol, NonZeroU16),
    Adapter(Vec<Template>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ClientFields {
    protocol: Option<String>,
    port: Option<NonZeroU16>,
    command: Option<Vec<Template>>,
}

impl TryFrom<ClientFields> for ClientSection {
    type Error = Error;

    fn try_from(fields: ClientFields) -> Result<ClientSection> {
        match (fields.protocol, fields.port, fields.command) {
            (Some(protocol), Some(port), None) => {
                let protocol = match protocol.to_lowercase().as_str() {
                    "etcd" => Protocol::EtcdV3("/v3"),
                    "etcd-v2" => Protocol::EtcdV2,
                    "consul" => Protocol::Consul,
                    _ => bail!("the protocols are etcd, etcd-v2 and consul, not {protocol:?}"),
                };
                Ok(ClientSection::BuiltIn(protocol, port))
            }
            (None, None, Some(command)) if !command.is_empty() => {
                Ok(ClientSection::Adapter(command))
            }
            _ => bail!("[client] takes either `protocol` and `port`, or an adapter's `command`"),
        }
    }
}

/// A name that is safe as one part of a path.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct FileName(String);

impl TryFrom<String> for FileName {
    type Error = Error;

    fn try_from(name: String) -> Result<FileName> {
        let is_plain = name
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c));
        ensure!(
            is_plain
                && name.starts_with(char::is_alphanumeric)
                && name.len() <= 64
                && name != "latest",
            "{name:?} must be up to 64 letters, digits, `-`, `_` and `.`, begin with a letter or digit, and not be `latest`"
        );
        Ok(FileName(name))
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<Tier>")]
struct Tiers(Vec<Tier>);

impl TryFrom<Vec<Tier>> for Tiers {
    type Error = &'static str;

    fn try_from(tiers: Vec<Tier>) -> Result<Tiers, &'static str> {
        if tiers.is_empty() {
            Err("name at least one tier")
        } else {
            Ok(Tiers(tiers.into_iter().sorted().dedup().collect()))
        }
    }
}

impl SystemFile {
    /// Reads and validates the file.
    pub fn read(path: &Path) -> Result<SystemFile> {
        let read = || {
            let text = std::io::read_to_string(std::fs::File::open(path)?.take(MAX_BYTES + 1))?;
            ensure!(
                text.len() as u64 <= MAX_BYTES,
                "a system file is at most 256 KiB"
            );
            let mut file: SystemFile = toml::from_str(&text)?;
            file.folder = path
                .canonicalize()?
                .parent()
                .context("it is in no folder")?
                .to_owned();
            Ok(file)
        };
        read().with_context(|| format!("the system file {}", path.display()))
    }

    pub(super) fn describe(self, bin: Option<&Path>) -> Result<System> {
        let program = &self.node.program;
        let is_bare = program.components().count() == 1;
        let binary = program::find(
            bin,
            if is_bare {
                program.clone()
            } else {
                self.folder.join(program)
            },
        )?;
        let (protocol, port) = match self.client {
            ClientSection::BuiltIn(protocol, port) => (protocol, port.get()),
            ClientSection::Adapter(_) => (Protocol::Adapter, 0),
        };
        let tiers = match (&self.reads, protocol) {
            (Some(Tiers(tiers)), _) => tiers.clone(),
            (None, Protocol::Adapter) => vec![Tier::Linearizable],
            (None, Protocol::Consul) => vec![Tier::Linearizable, Tier::Leader, Tier::Stale],
            (None, _) => vec![Tier::Linearizable, Tier::Stale],
        };
        ensure!(
            !tiers.contains(&Tier::Leader)
                || matches!(protocol, Protocol::Adapter | Protocol::Consul),
            "`reads` names `leader`, which etcd's protocols do not have"
        );
        Ok(System {
            name: self.name.0.clone(),
            binary,
            version: None,
            tiers,
            protocol,
            port,
            server: Server::File(Box::new(self)),
        })
    }

    pub(super) fn election_timeout(&self, tuning: &Tuning) -> Result<Duration> {
        let mut templates = self
            .node
            .args
            .iter()
            .chain(self.node.env.values())
            .chain(self.node.files.values());
        ensure!(
            tuning.election_timeout.is_none()
                || templates.any(|template| template.mentions("election_timeout_ms")),
            "--election-timeout would change nothing: no template in the system file uses election_timeout_ms"
        );
        let default = Duration::from_millis(
            self.election_timeout_ms
                .map_or(1000, NonZeroU16::get)
                .into(),
        );
        Ok(tuning.election_timeout.unwrap_or(default))
    }

    pub(super) fn launch(&self, member: Member<'_>, tuning: &Tuning) -> Result<Launch> {
        let scope = self.scope(member, tuning)?;
        let named = |name: &str, template: &Template| {
            anyhow::Ok((name.to_owned(), template.render(&scope)?))
        };
        Ok(Launch {
            args: self
                .node
                .args
                .iter()
                .map(|arg| arg.render(&scope))
                .try_collect()?,
            env: self
                .node
                .env
                .iter()
                .map(|(name, value)| named(name, value))
                .try_collect()?,
            files: self
                .node
                .files
                .iter()
                .map(|(name, content)| named(&name.0, content))
                .try_collect()?,
        })
    }

    /// The command line of an adapter that talks to this member; empty if the client is built in.
    pub(super) fn adapter(&self, member: Member<'_>, tuning: &Tuning) -> Result<Vec<String>> {
        let ClientSection::Adapter(command) = &self.client else {
            return Ok(Vec::new());
        };
        let scope = self.scope(member, tuning)?;
        let mut command: Vec<_> = command
            .iter()
            .map(|word| word.render(&scope))
            .try_collect()?;
        let program = which::which_in(&command[0], std::env::var_os("PATH"), &self.folder).ok();
        let program = program.with_context(|| {
            format!(
                "client.command names {:?}, which is not an executable file or on PATH",
                command[0]
            )
        })?;
        command[0] = program.display().to_string();
        Ok(command)
    }

    fn scope(&self, member: Member<'_>, tuning: &Tuning) -> Result<Scope> {
        Ok(Scope::new(
            member,
            &self.folder,
            self.election_timeout(tuning)?.as_millis(),
        ))
    }
}
