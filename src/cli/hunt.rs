//! `netsplit hunt`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};

use super::options::RunOptions;
use super::output::{progress_line, say, say_json, seconds, tell};
use super::run::Output;
use super::{Exit, junit, runtime};
use crate::analysis::hunt::Totals;
use crate::campaign::hunt::{self, EarlierHunts, Limits, Progress};
use crate::history::counted;
use crate::lab;
use crate::plan::{parse_duration, positive_duration};
use crate::report::hunt::Summary;
use crate::report::junit::Case;
use crate::store::hunt::Shard;

/// A lab spends most of its time waiting for timeouts.
const LABS_PER_CORE: usize = 6;
const MEGABYTES_PER_NODE: u64 = 120;

/// Search for bugs with random runs, and shrink the plans that find them
///
/// An option that you give holds for every run. The hunt varies the rest: the workload and its
/// requests, the faults, the number of nodes and the servers' settings.
#[derive(Args)]
#[command(after_help = "Examples:
  netsplit hunt --budget 10m
  netsplit hunt --keep-going --known last-night
  netsplit hunt --system consul --reads leader
  netsplit hunt --seed 1 --shard 2/4 --out shard-2    Then: netsplit report shard-*",
    mut_arg("plan", |arg| arg.hide(true)),
    mut_arg("workload", |arg| arg.help("What the clients do, as for `run` [default: all that the system serves]")),
    mut_arg("faults", |arg| arg.help("The kinds of fault to draw from, as for `run`, or none [default: all]")),
    mut_arg("nodes", |arg| arg.help("From 1 to 50 [default: 1, 3 or 5]")),
    mut_arg("rate", |arg| arg.help("Operations a second, over all clients [default: up to 300]")),
    mut_arg("time", |arg| arg.help("About how long each run lasts [default: 20s]")),
    mut_arg("fail-fast", |arg| arg.hide(true)),
)]
pub struct Hunt {
    /// How long to search
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = positive_duration)]
    budget: Duration,
    /// Stop after this many runs
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// Go on after a finding, and look for other bugs until the budget ends
    #[arg(long)]
    keep_going: bool,
    /// The folder of an earlier hunt: avoid what it found, and fail only for something new
    #[arg(long, value_name = "DIR")]
    known: Vec<PathBuf>,
    /// The folder of an earlier hunt: start with the plans of its findings, to see which still fail
    #[arg(long, value_name = "DIR")]
    from: Vec<PathBuf>,
    /// Labs at once [default: six for each core, as memory allows]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Take the Kth of every N seeds, counting from 1
    #[arg(long, value_name = "K/N", default_value = "1/1")]
    shard: Shard,
    /// How long shrinking may take, on top of the budget and before the runs that test its plans; 0 for none
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
    shrink: Duration,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    options: RunOptions,
}

impl Hunt {
    pub fn execute(self) -> Result<Exit> {
        let jobs = self.jobs.map_or_else(
            || default_jobs(LABS_PER_CORE, self.options.0.nodes()),
            usize::from,
        );
        let limits = Limits {
            budget: self.budget,
            runs: self.runs,
            jobs,
            shard: self.shard,
            shrink_budget: self.shrink,
            keep_going: self.keep_going,
        };
        let earlier = EarlierHunts {
            known: self.known,
            from: self.from,
        };
        runtime::isolated(async |isolation, interrupt| {
            let (line, began) = (progress_line(), Instant::now());
            let show = |progress: Progress<'_>| match progress {
                Progress::Begun(hunt) => {
                    tell(
                        self.output.json,
                        format_args!(
                            "Hunting in {}, seed {}, labs at once: {jobs}",
                            hunt.subject, hunt.seed
                        ),
                    );
                    line.enable_steady_tick(Duration::from_millis(200));
                }
                Progress::LeftOut(kinds, why) => {
                    let kinds = itertools::join(kinds, ", ");
                    tell(self.output.json, format_args!("Leaving out {kinds}: {why}"));
                }
                Progress::Searching(totals) => {
                    let (left, faults) = (
                        seconds(self.budget.saturating_sub(began.elapsed())),
                        totals.faults.values().sum::<u64>(),
                    );
                    line.set_message(format!(
                        "{left} left, {} runs, {faults} faults, {} operations, {}",
                        totals.count(),
                        totals.operations,
                        counted(totals.findings.len() as u64, "finding")
                    ));
                }
                Progress::Shrinking(steps) => line.set_message(format!(
                    "found a violation; shrinking its plan, now {steps} steps"
                )),
            };
            let (folder, totals, stored) = hunt::hunt(
                isolation,
                &self.options.0,
                limits,
                &earlier,
                self.output.out.as_deref(),
                interrupt,
                &show,
            )
            .await?;
            line.finish_and_clear();
            junit::record(Case::of_hunt(&totals));
            let printed = if self.output.json {
                say_json(&totals)
            } else {
                say(format_args!(
                    "{}\n\nHunt folder: {}",
                    Summary(&totals),
                    folder.path().display()
                ))
            };
            let exit = Exit::from(&totals).despite(stored).despite(printed);
            Ok(exit.unless_interrupted(interrupt.is_cancelled()))
        })
    }
}

/// How many labs fit, with so many of five nodes on each core.
pub(super) fn default_jobs(per_core: usize, nodes: usize) -> usize {
    let by_cores =
        std::thread::available_parallelism().map_or(1, usize::from) * per_core * 5 / nodes.max(5);
    let by_memory =
        lab::available_megabytes().map_or(1, |free| free / (MEGABYTES_PER_NODE * nodes as u64));
    by_cores.min(by_memory as usize).max(1)
}

impl From<&Totals> for Exit {
    fn from(totals: &Totals) -> Exit {
        Exit::of(totals.verdict, totals.all_failed())
    }
}
