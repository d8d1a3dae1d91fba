//! The specification of a run: one value that holds every option that was given.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::lab::{MAX_NODES, Shaper};
use crate::plan::{
    Rate, Setting, Settings, choice, format_duration, positive_duration, switch, whole_number,
};
use crate::workload::{self, Tier};

/// The most that `--leader-poll` may be.
pub const LONGEST_POLL: Duration = Duration::from_secs(1);
/// Its default grows with the nodes, so that the polls' total load is the same at any size.
const POLL_PER_NODE: Duration = Duration::from_millis(20);

/// The part of a run that an option shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Group {
    /// The lab and its servers.
    Cluster,
    /// What the clients do.
    Workload,
    /// What happens to the cluster.
    Faults,
}

/// An option of a run.
#[derive(Clone, Copy, Debug)]
pub struct SpecOption {
    /// Its name and values.
    pub setting: Setting,
    /// The part of a run that it shapes.
    pub group: Group,
    /// Whether a plan may set it. No such option names a file or a program, so a plan from a
    /// stranger is safe to run.
    pub in_plans: bool,
}

/// Declares each of the run's own options once: as a field, and by name for the command line,
/// plans, `run.json` and child runs.
macro_rules! spec {
    ($($(#[doc = $help:literal])+ $field:ident: $type:ty = ($name:literal, $value_name:literal, $group:ident, $in_plans:ident, $parse:expr, $print:expr),)*) => {
        /// All that shapes a run. What is `None` takes its default.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(into = "Stored", try_from = "Stored")]
        pub struct Spec {
            $($(#[doc = $help])+ pub $field: Option<$type>,)*
            /// The options that belong to a workload or a system.
            pub settings: Settings,
            /// Appended to each server's command line.
            pub server_flags: Vec<String>,
        }

        impl Spec {
            /// The options that every run has.
            pub const OPTIONS: &[SpecOption] = &[$(SpecOption {
                setting: Setting {
                    name: $name,
                    value_name: $value_name,
                    help: concat!($($help),+).trim_ascii(),
                    normalize: |text| {
                        let (parse, print): (fn(&str) -> Result<$type>, fn(&$type) -> String) = ($parse, $print);
                        Ok(print(&parse(text)?))
                    },
                },
                group: Group::$group,
                in_plans: $in_plans,
            }),*];

            /// Sets an option by name. One that is not the run's own goes to `settings` as it is.
            pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
                match name {
                    $($name => {
                        let parse: fn(&str) -> Result<$type> = $parse;
                        self.$field = Some(parse(text)?);
                    })*
                    _ => drop(self.settings.0.insert(name.into(), text.into())),
                }
                Ok(())
            }

            /// The name and value of each option that is set.
            pub fn options(&self) -> Vec<(&str, String)> {
                let mut options = Vec::new();
                $(
                    let print: fn(&$type) -> String = $print;
                    options.extend(self.$field.as_ref().map(|value| ($name, print(value))));
                )*
                options.extend(self.settings.0.iter().map(|(name, text)| (name.as_str(), text.clone())));
                options
            }
        }
    };
}

const IN_PLANS: bool = true;
const NOT_IN_PLANS: bool = false;

spec! {
    /// etcd, etcd-v2, consul, or a TOML file that describes your own
    system: String = ("system", "SYSTEM", Cluster, IN_PLANS, text, String::clone),
    /// The server program (by default the one on PATH)
    bin: PathBuf = ("bin", "PATH", Cluster, NOT_IN_PLANS, path, print_path),
    /// A second server program, on which the fault `upgrade` restarts the nodes one by one
    upgrade_bin: PathBuf = ("upgrade-bin", "PATH", Cluster, NOT_IN_PLANS, path, print_path),
    /// How fresh reads must be: linearizable (a majority confirms), leader (a node that believes it
    /// leads answers) or stale (any node answers) [default: the strongest that the server has]
    reads: Tier = ("reads", "TIER", Cluster, IN_PLANS, choice, ToString::to_string),
    /// From 1 to 50 [default: 5]
    nodes: usize = ("nodes", "N", Cluster, IN_PLANS, |text| whole_number(text, 1..=MAX_NODES), ToString::to_string),
    /// The servers' election timeout, which also times random faults [default: the server's own]
    election_timeout: Duration = ("election-timeout", "DURATION", Cluster, IN_PLANS, positive_duration, print_duration),
    /// What delays, loses and damages packets: relay (a thread of netsplit's, on any kernel) or
    /// netem (the kernel's, which keeps better time on a busy machine) [default: relay]
    shaper: Shaper = ("shaper", "relay|netem", Cluster, IN_PLANS, choice, ToString::to_string),
    /// Keep the nodes' data under this folder while they run, so that fsync counts [default: memory]
    data_dir: PathBuf = ("data-dir", "DIR", Cluster, NOT_IN_PLANS, path, print_path),
    /// How long the cluster may take to start [default: 60s, more for many nodes]
    start_timeout: Duration = ("start-timeout", "DURATION", Cluster, IN_PLANS, positive_duration, print_duration),
    /// How long it may take to recover, and a plan's `wait` to end [default: 10s, or 30s for
    /// Consul, after TCP's backoff]
    recovery: Duration = ("recovery", "DURATION", Cluster, IN_PLANS, positive_duration, print_duration),
    /// How often each node is asked who leads, unless a step is waiting for that; at most 1s. The
    /// role `leader` may be so much out of date [default: 100ms, more for many nodes]
    leader_poll: Duration = ("leader-poll", "DURATION", Cluster, IN_PLANS, poll_interval, print_duration),
    /// Fixes netsplit's choices, though not the database's scheduling [default: random]
    seed: u64 = ("seed", "N", Cluster, IN_PLANS, |text| Ok(text.parse()?), ToString::to_string),
    /// What the clients do [default: register]
    workload: String = ("workload", "NAME", Workload, IN_PLANS, |name| Ok(workload::find(name)?.name.into()), String::clone),
    /// From 1 to 10000, spread over the nodes [default: one for each node, and at least 5]
    clients: usize = ("clients", "N", Workload, IN_PLANS, |text| whole_number(text, 1..=10_000), ToString::to_string),
    /// Operations a second, over all clients [default: 200]
    rate: Rate = ("rate", "N|max", Workload, IN_PLANS, str::parse, ToString::to_string),
    /// How a client times its operations: staggered (a closed loop with random gaps) or fixed (an
    /// open loop on a timetable) [default: staggered]
    pace: Pace = ("pace", "staggered|fixed", Workload, IN_PLANS, choice, ToString::to_string),
    /// Which node a client asks: always its own, one drawn for each request, or its own until a
    /// request fails and then the next [default: sticky]
    route: Route = ("route", "sticky|random|failover", Workload, IN_PLANS, choice, ToString::to_string),
    /// How long a client waits for a reply [default: the election timeout, at least 250ms]
    timeout: Duration = ("timeout", "DURATION", Workload, IN_PLANS, positive_duration, print_duration),
    /// Pad each stored value to this size, such as 4096 or 64KiB. The history keeps the short value
    value_size: usize = ("value-size", "BYTES", Workload, IN_PLANS, parse_value_size, ToString::to_string),
    /// How long the load lasts [default: 20s]; with a plan, the least that it lasts
    time: Duration = ("time", "DURATION", Faults, IN_PLANS, positive_duration, print_duration),
    /// What a random schedule draws [default: partition]
    faults: String = ("faults", "KIND,...|none", Faults, NOT_IN_PLANS, text, String::clone),
    /// Carry out this plan instead; `netsplit plans` lists those built in
    plan: PathBuf = ("plan", "NAME|FILE", Faults, NOT_IN_PLANS, path, print_path),
    /// Make TCP try again at least once a second, so that the cluster recovers sooner from a long
    /// cut than a real one would. It needs Linux 6.15, and changes nothing on an older kernel
    cap_tcp_backoff: On = ("cap-tcp-backoff", "", Faults, IN_PLANS, |text| switch(text).map(|_| On), ToString::to_string),
    /// Stop as soon as a violation is certain
    fail_fast: On = ("fail-fast", "", Faults, NOT_IN_PLANS, |text| switch(text).map(|_| On), ToString::to_string),
}

/// Reads `4096`, `4KiB` or `4kB` as bytes.
pub fn parse_value_size(text: &str) -> Result<usize> {
    const UNITS: [(&str, usize); 6] = [
        ("kib", 1 << 10),
        ("mib", 1 << 20),
        ("kb", 1000),
        ("mb", 1_000_000),
        ("b", 1),
        ("", 1),
    ];
    let lower = text.to_lowercase();
    let bytes = UNITS.iter().find_map(|(unit, size)| {
        let number: usize = lower.strip_suffix(unit)?.trim().parse().ok()?;
        number.checked_mul(*size)
    });
    bytes
        .filter(|bytes| (1..=1 << 20).contains(bytes))
        .with_context(|| {
            format!("{text:?} is not a size from 1 byte to 1MiB, such as 4096 or 64KiB")
        })
}

fn poll_interval(text: &str) -> Result<Duration> {
    let interval = positive_duration(text)?;
    ensure!(
        interval <= LONGEST_POLL,
        "it may be at most {}, or whole elections would go unseen",
        format_duration(LONGEST_POLL)
    );
    Ok(interval)
}

fn text(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "it needs a value");
    Ok(text.into())
}

fn path(path: &str) -> Result<PathBuf> {
    text(path).map(PathBuf::from)
}

fn print_path(path: &impl AsRef<std::path::Path>) -> String {
    path.as_ref().display().to_string()
}

fn print_duration(duration: &Duration) -> String {
    format_duration(*duration)
}

/// The value of a switch that was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct On;

impl Display for On {
    fn fmt(&self, _: &mut Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

/// How a client times its operations.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Pace {
    /// Closed loop: random gaps, and a slow reply puts off the next operation.
    #[default]
    Staggered,
    /// Open loop: a fixed timetable, with latency counted from when each operation was due.
    Fixed,
}

/// Which node a client asks.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Route {
    /// Always its own.
    #[default]
    Sticky,
    /// One drawn for each request.
    Random,
    /// Its own until a request fails, and then the next.
    Failover,
}

impl Spec {
    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.nodes.unwrap_or(5)
    }

    /// The number of clients in the background load.
    pub fn clients(&self) -> usize {
        self.clients.unwrap_or(self.nodes().max(5))
    }

    /// The rate of the background load.
    pub fn rate(&self) -> Rate {
        self.rate.unwrap_or(Rate::PerSecond(200.0))
    }

    /// How long each node is left between two questions of who leads.
    pub fn leader_poll(&self) -> Duration {
        (self.leader_poll).unwrap_or(POLL_PER_NODE * self.nodes().max(5) as u32)
    }

    /// What the workload knows of the run.
    pub fn workload_config(&self) -> workload::Config<'_> {
        workload::Config {
            seed: self.seed.unwrap_or_default(),
            clients: self.clients(),
            nodes: self.nodes(),
            settings: &self.settings,
        }
    }

    /// Only the options that `wanted` picks by name and value, and the server flags.
    pub fn filter(&self, wanted: impl Fn(&str, &str) -> bool) -> Spec {
        let mut stored = Stored::from(self.clone());
        stored.options.retain(|name, text| wanted(name, text));
        stored
            .try_into()
            .expect("an option reads back as it was printed")
    }
}

/// A specification in `run.json`: each option under its name, spelled as on the command line.
#[derive(Serialize, Deserialize)]
struct Stored {
    options: BTreeMap<String, String>,
    server_flags: Vec<String>,
}

impl From<Spec> for Stored {
    fn from(spec: Spec) -> Stored {
        let options = spec
            .options()
            .into_iter()
            .map(|(name, text)| (name.into(), text))
            .collect();
        Stored {
            options,
            server_flags: spec.server_flags,
        }
    }
}

impl TryFrom<Stored> for Spec {
    type Error = Error;

    fn try_from(
        Stored {
            options,
            server_flags,
        }: Stored,
    ) -> Result<Spec> {
        let mut spec = Spec {
            server_flags,
            ..Spec::default()
        };
        for (name, text) in &options {
            spec.set(name, text)
                .with_context(|| format!("the option {name}"))?;
        }
        Ok(spec)
    }
}
