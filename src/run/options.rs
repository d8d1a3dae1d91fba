//! A run's options as given: on the command line, or by a plan's `set` lines.

use std::ffi::OsString;
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, ValueEnum, value_parser};
use itertools::Itertools;
use strum::VariantNames;

use crate::lab::{MAX_NODES, Shaper};
use crate::nemesis::{FaultKind, Setting, format_duration, parse_duration};
use crate::system::{SystemName, Tier};
use crate::workload::{Mix, Rate};

/// What makes a lab and its cluster.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Cluster", about = None, long_about = None)]
pub struct ClusterOptions {
    /// etcd, etcd-v2, consul, or a TOML file that describes your own
    #[arg(long)]
    pub system: Option<SystemName>,
    /// The server program [default: found on PATH]
    #[arg(long, value_name = "PATH")]
    pub bin: Option<PathBuf>,
    /// The read tier [default: the strongest that the server has]
    #[arg(long, value_name = "TIER", ignore_case = true)]
    pub reads: Option<Tier>,
    /// From 1 to 50 [default: 5]
    #[arg(long, value_name = "N", value_parser = count(MAX_NODES))]
    pub nodes: Option<usize>,
    /// The servers' election timeout, which also times random faults [default: the server's own]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    pub election_timeout: Option<Duration>,
    /// Consul's timeouts: its leader lease is 500ms times this [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=10))]
    pub raft_multiplier: Option<u8>,
    /// What delays, loses and damages packets [default: relay]
    #[arg(long, ignore_case = true)]
    pub shaper: Option<Shaper>,
    /// Keep the nodes' data under this folder while they run, so that fsync counts [default: memory]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// How long the cluster may take to start [default: 60s, more for many nodes]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    pub start_timeout: Option<Duration>,
    /// How long it may take to recover, and a plan's `wait` to end [default: 10s; 30s for Consul]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    pub recovery: Option<Duration>,
    /// Fixes netsplit's choices, though not the database's scheduling [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

/// All that shapes a run.
#[derive(Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// The lab and its cluster.
    #[command(flatten)]
    pub cluster: ClusterOptions,

    /// From 1 to 10000, spread over the nodes [default: 5]
    #[arg(long, value_name = "N", value_parser = count(10_000), help_heading = "Workload")]
    pub clients: Option<usize>,
    /// Independent registers, from 1 to 100000 [default: 1]
    #[arg(long, value_name = "N", value_parser = count(100_000), help_heading = "Workload")]
    pub keys: Option<usize>,
    /// Operations a second, over all clients [default: 200]
    #[arg(long, value_name = "N|max", help_heading = "Workload")]
    pub rate: Option<Rate>,
    /// Write values from 0 to N-1; 5 is the 2014 mix [default: each value once]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Workload")]
    pub values: Option<u32>,
    /// The weights of reads, writes and CAS [default: 1:1:1]
    #[arg(long, value_name = "R:W:C", help_heading = "Workload")]
    pub mix: Option<Mix>,
    /// How a client times its operations [default: staggered]
    #[arg(long, ignore_case = true, help_heading = "Workload")]
    pub pace: Option<Pace>,
    /// Which node a client asks [default: sticky]
    #[arg(long, ignore_case = true, help_heading = "Workload")]
    pub route: Option<Route>,
    /// Clients refuse a reply older than the newest that they have seen
    #[arg(long, help_heading = "Workload")]
    pub min_index: bool,
    /// How long a client waits for a reply [default: the election timeout, at least 250ms]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, help_heading = "Workload")]
    pub timeout: Option<Duration>,

    /// How long the load lasts [default: 20s]; with a plan, the least that it lasts
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, help_heading = "Faults")]
    pub time: Option<Duration>,
    /// What a random schedule draws: partition, cut, hold, delay, jitter, loss, duplicate, reorder,
    /// corrupt, rate, pause, kill [default: partition]
    #[arg(
        long,
        value_name = "KIND,...|none",
        conflicts_with = "plan",
        help_heading = "Faults"
    )]
    pub faults: Option<FaultKinds>,
    /// Carry out this plan instead; `netsplit plans` lists those built in
    #[arg(long, value_name = "NAME|FILE", help_heading = "Faults")]
    pub plan: Option<PathBuf>,
    /// Stop as soon as a violation is certain
    #[arg(long, help_heading = "Faults")]
    pub fail_fast: bool,

    /// Appended to each server's command line
    #[arg(last = true, value_name = "SERVER FLAGS", help_heading = "Cluster")]
    pub server_flags: Vec<String>,
}

/// How a client times its operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Pace {
    /// Closed loop: random gaps, and a slow reply puts off the next operation
    #[default]
    Staggered,
    /// Open loop: a fixed timetable, with latency counted from when each operation was due
    Fixed,
}

/// Which node a client asks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Route {
    /// Always its own
    #[default]
    Sticky,
    /// One drawn for each request
    Random,
}

/// The value of `--faults`; empty for `none`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FaultKinds(pub Vec<FaultKind>);

impl FromStr for FaultKinds {
    type Err = Error;

    fn from_str(text: &str) -> Result<FaultKinds> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(FaultKinds(Vec::new()));
        }
        let unknown = |name| {
            format!(
                "{name:?} is not a fault: give none, or some of {}",
                FaultKind::VARIANTS.join(", ")
            )
        };
        let kinds: Vec<FaultKind> = text
            .split(',')
            .map(|name| name.trim().parse().ok().with_context(|| unknown(name)))
            .try_collect()?;
        Ok(FaultKinds(kinds.into_iter().unique().collect()))
    }
}

impl Display for FaultKinds {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            f.write_str("none")
        } else {
            self.0.iter().format(",").fmt(f)
        }
    }
}

fn count(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

/// Reads a duration of at least a millisecond.
pub fn positive_duration(text: &str) -> Result<Duration> {
    let duration = parse_duration(text)?;
    ensure!(
        duration >= Duration::from_millis(1),
        "it must be at least 1ms"
    );
    Ok(duration)
}

impl Options {
    /// Every option that a plan may set, with its value if it was given. None names a file or a
    /// program, so a plan from a stranger is safe to run.
    fn settable(&self) -> [(&'static str, Option<String>); 19] {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let cluster = &self.cluster;
        let shaper = cluster.shaper.and_then(|shaper| shaper.to_possible_value());
        [
            (
                "system",
                text(
                    cluster
                        .system
                        .as_ref()
                        .filter(|system| !matches!(system, SystemName::File(_))),
                ),
            ),
            ("reads", text(cluster.reads)),
            ("nodes", text(cluster.nodes)),
            (
                "election-timeout",
                cluster.election_timeout.map(format_duration),
            ),
            ("raft-multiplier", text(cluster.raft_multiplier)),
            ("shaper", shaper.map(|shaper| shaper.get_name().to_owned())),
            ("start-timeout", cluster.start_timeout.map(format_duration)),
            ("recovery", cluster.recovery.map(format_duration)),
            ("clients", text(self.clients)),
            ("keys", text(self.keys)),
            ("rate", text(self.rate)),
            ("values", text(self.values)),
            ("mix", text(self.mix)),
            ("pace", text(self.pace)),
            ("route", text(self.route)),
            ("min-index", self.min_index.then(String::new)),
            ("timeout", self.timeout.map(format_duration)),
            ("time", self.time.map(format_duration)),
            ("seed", text(cluster.seed)),
        ]
    }

    /// The `set` lines that stand for these options.
    pub fn to_settings(&self) -> Vec<Setting> {
        let given = self
            .settable()
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)));
        (1..)
            .zip(given)
            .map(|(number, (name, value))| Setting {
                number,
                name,
                value,
            })
            .collect()
    }

    /// What is left of these options beside their `set` lines: the files and the server flags.
    pub fn unsettable(&self) -> Options {
        let ClusterOptions {
            system,
            bin,
            data_dir,
            ..
        } = self.cluster.clone();
        let system = system.filter(|system| matches!(system, SystemName::File(_)));
        Options {
            cluster: ClusterOptions {
                system,
                bin,
                data_dir,
                ..ClusterOptions::default()
            },
            server_flags: self.server_flags.clone(),
            ..Options::default()
        }
    }

    /// The arguments of `netsplit run` that stand for these options.
    pub fn to_args(&self) -> Vec<OsString> {
        let mut args = Vec::new();
        let system_file = match &self.cluster.system {
            Some(SystemName::File(path)) => Some(path),
            _ => None,
        };
        let cluster = &self.cluster;
        for (name, path) in [
            ("--system", system_file),
            ("--bin", cluster.bin.as_ref()),
            ("--data-dir", cluster.data_dir.as_ref()),
            ("--plan", self.plan.as_ref()),
        ] {
            args.extend(path.into_iter().flat_map(|path| [name.into(), path.into()]));
        }
        args.extend(
            self.faults
                .iter()
                .flat_map(|kinds| ["--faults".into(), kinds.to_string().into()]),
        );
        args.extend(self.to_settings().iter().flat_map(words));
        args.extend(self.fail_fast.then(|| "--fail-fast".into()));
        args.extend((!self.server_flags.is_empty()).then(|| "--".into()));
        args.extend(self.server_flags.iter().map(OsString::from));
        args
    }

    /// These options, with a plan's settings in place of those not given.
    pub fn over(&self, settings: &[Setting]) -> Result<Options> {
        let names = self.settable().map(|(name, _)| name);
        for setting in settings {
            let validate = || {
                ensure!(
                    names.contains(&&*setting.name),
                    "a plan cannot set {:?}; it can set {}",
                    setting.name,
                    names.join(", ")
                );
                let system = parse([word(setting)].into_iter())?.cluster.system;
                ensure!(
                    !matches!(system, Some(SystemName::File(_))),
                    "a plan can only name etcd, etcd-v2 or consul"
                );
                Ok(())
            };
            validate().with_context(|| format!("line {}", setting.number))?;
        }
        parse(settings.iter().map(word).chain(self.to_args()))
    }
}

/// As one argument, so that a value such as `--` cannot pass for anything else.
fn word(setting: &Setting) -> OsString {
    words(setting).collect_vec().join("=".as_ref())
}

fn words(setting: &Setting) -> impl Iterator<Item = OsString> + use<> {
    let value = (!setting.value.is_empty()).then(|| setting.value.clone());
    [format!("--{}", setting.name)]
        .into_iter()
        .chain(value)
        .map(OsString::from)
}

fn parse(args: impl Iterator<Item = OsString>) -> Result<Options> {
    #[derive(Parser)]
    #[command(no_binary_name = true, args_override_self = true)]
    struct Given {
        #[command(flatten)]
        options: Options,
    }
    let given = Given::try_parse_from(args).map_err(|error| {
        let message = error.to_string();
        let cause = message
            .lines()
            .take_while(|line| !line.is_empty())
            .map(str::trim)
            .join(" ");
        anyhow!("{}", cause.trim_start_matches("error: "))
    });
    Ok(given?.options)
}
