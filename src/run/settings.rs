//! A run's options once the plan's settings and the defaults are in.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use nix::sys::resource::{Resource, getrlimit};

use super::{Options, Pace, Route};
use crate::lab::{self, Spawner};
use crate::nemesis::{BUILT_IN, Cast, FaultKind, Plan, random_schedule};
use crate::store::{read_limited, read_text};
use crate::system::{System, SystemName, Tier, Tuning};
use crate::workload::{Mix, Rate, Workload};

/// What is known before the server program is looked at.
pub struct Settings {
    /// As given, with the plan's settings beneath them, and with a seed.
    pub options: Options,
    /// The number of nodes.
    pub nodes: usize,
    /// The seed of every choice.
    pub seed: u64,
    pub(super) clients: usize,
    pub(super) rate: Rate,
    /// The plan that the options name.
    pub plan: Option<Plan>,
}

/// The database under test, with the options that depend on it.
pub struct Subject {
    /// The database.
    pub system: System,
    /// Its read tier.
    pub tier: Tier,
    /// The election timeout that its servers will have.
    pub election_timeout: Duration,
    /// The user's say in how they start.
    pub tuning: Tuning,
}

/// The steps of a run, and when it ends.
pub(super) struct Script {
    pub(super) plan: Plan,
    /// A random schedule ends at this time; a written plan lasts at least this long.
    pub(super) time: Duration,
    /// The kinds that a random schedule must get to apply.
    pub(super) drawn: Option<Vec<FaultKind>>,
}

impl Settings {
    /// Reads the plan, and refuses what cannot work.
    pub fn resolve(given: &Options) -> Result<Settings> {
        let plan = given.plan.as_deref().map(read_plan).transpose()?;
        let mut options = match &plan {
            Some(plan) => given
                .over(&plan.settings)
                .with_context(|| plan_name(given))?,
            None => given.clone(),
        };
        let nodes = options.cluster.nodes.unwrap_or(5);
        let rate = options.rate.unwrap_or(Rate::PerSecond(200.0));
        ensure!(
            options.pace != Some(Pace::Fixed) || rate != Rate::Max,
            "--pace fixed needs a number for --rate"
        );
        let on_links = options
            .faults
            .iter()
            .flat_map(|kinds| &kinds.0)
            .find(|kind| kind.is_on_links());
        if let (1, Some(kind)) = (nodes, on_links) {
            anyhow::bail!(
                "one node has no links for the fault `{kind}`: give more --nodes, or --faults pause,kill"
            );
        }
        // Short enough to type, and to survive JSON readers that only have doubles.
        let seed = *options
            .cluster
            .seed
            .get_or_insert_with(|| rand::random::<u32>().into());
        let settings = Settings {
            clients: options.clients.unwrap_or(5),
            options,
            nodes,
            seed,
            rate,
            plan,
        };
        settings.validate_plan(true)?;
        Ok(settings)
    }

    /// The lab that these settings need.
    pub fn lab(&self) -> lab::Config {
        let cluster = &self.options.cluster;
        lab::Config {
            nodes: self.nodes,
            seed: self.seed,
            shaper: cluster.shaper.unwrap_or_default(),
            data_dir: cluster.data_dir.clone(),
        }
    }

    /// Clients without sockets would only fail, and leave a run that tested little.
    pub(super) fn check_descriptor_limit(&self, system: &System) -> Result<()> {
        let roams = self.options.route == Some(Route::Random) || system.redirects();
        // An adapter takes two pipes and a handle on its process.
        let per_node = if system.has_adapter() { 3 } else { 1 };
        let sockets = per_node * if roams { self.nodes } else { 1 };
        let timers = if self.options.pace == Some(Pace::Fixed) {
            2
        } else {
            0
        };
        let needed = self.clients * (sockets + timers) + (7 + per_node) * self.nodes + 64;
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        ensure!(
            limit >= needed as u64,
            "this run needs {needed} open files and may have {limit}: raise `ulimit -n`"
        );
        Ok(())
    }

    /// Finds the server program, and refuses what it cannot do.
    pub async fn subject(&self, spawner: &Spawner) -> Result<Subject> {
        let cluster = &self.options.cluster;
        let name = cluster.system.as_ref().unwrap_or(&SystemName::Etcd);
        let system = System::detect(name, cluster.bin.as_deref(), spawner).await?;
        let tuning = Tuning {
            election_timeout: cluster.election_timeout,
            raft_multiplier: cluster.raft_multiplier,
            flags: self.options.server_flags.clone(),
        };
        if !system.knows_leader() {
            self.validate_plan(false)?;
        }
        let election_timeout = system.election_timeout(&tuning, self.nodes)?;
        system.rehearse(&tuning, self.nodes)?;
        Ok(Subject {
            tier: system.tier(cluster.reads)?,
            election_timeout,
            tuning,
            system,
        })
    }

    pub(super) fn workload(&self) -> Workload {
        Workload {
            seed: self.seed,
            // One more, for the plan's own writes.
            streams: self.clients + 1,
            keys: self.options.keys.unwrap_or(1),
            values: self.options.values,
            mix: self.options.mix.unwrap_or(Mix([1; 3])),
        }
    }

    pub(super) fn script(&self, subject: &Subject) -> Script {
        if let Some(plan) = &self.plan {
            return Script {
                plan: plan.clone(),
                time: self.options.time.unwrap_or_default(),
                drawn: None,
            };
        }
        let kinds = match &self.options.faults {
            Some(kinds) => kinds.0.clone(),
            None if self.nodes == 1 => Vec::new(),
            None => vec![FaultKind::Partition],
        };
        let time = self.options.time.unwrap_or(Duration::from_secs(20));
        let cast = Cast {
            nodes: self.nodes,
            knows_leader: subject.system.knows_leader(),
        };
        Script {
            plan: random_schedule(&kinds, time, subject.election_timeout, cast, self.seed),
            time,
            drawn: Some(kinds),
        }
    }

    fn validate_plan(&self, knows_leader: bool) -> Result<()> {
        let validate = |plan: &Plan| plan.validate(self.nodes, self.workload().keys, knows_leader);
        self.plan
            .iter()
            .try_for_each(validate)
            .with_context(|| plan_name(&self.options))
    }
}

/// A built-in name wins over a file of that name, which `./NAME` still reaches.
fn read_plan(name: &Path) -> Result<Plan> {
    let text = match BUILT_IN
        .iter()
        .find(|(built_in, _)| name.as_os_str() == *built_in)
    {
        Some((_, text)) => (*text).to_owned(),
        None if name.as_os_str() == "-" => {
            read_limited(std::io::stdin()).context("cannot read the plan from standard input")?
        }
        None => {
            let names = BUILT_IN.iter().map(|(name, _)| name).join(", ");
            ensure!(
                name.exists(),
                "there is no plan {}: give a file, or one of {names}",
                name.display()
            );
            read_text(name)?
        }
    };
    text.parse()
        .with_context(|| format!("the plan {}", name.display()))
}

fn plan_name(options: &Options) -> String {
    format!(
        "the plan {}",
        options.plan.as_deref().unwrap_or(Path::new("")).display()
    )
}
