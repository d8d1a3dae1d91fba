//! `netsplit matrix`

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;

use super::exit::Exit;
use super::hunt::default_jobs;
use super::options::RunOptions;
use super::output::tell;
use super::overview::{publish, repeating_command};
use super::run::Output;
use super::runtime;
use crate::campaign::{matrix, survey};
use crate::report::matrix::{finding, overview};
use crate::run::BadInput;
use crate::store::Folder;
use crate::store::matrix::FINDINGS;

/// Run each read tier against each kind of fault, and show which guarantees held
///
/// Exits 1 only when a tier broke what it promises: a stale read from a tier that allows them is
/// shown, but is no failure. Under each fault, one more run looks for lost writes with the set
/// workload.
#[derive(Args)]
#[command(
    after_help = "Examples:
  netsplit matrix
  netsplit matrix --system consul --faults partition,pause --time 30s",
    mut_arg("reads", |arg| arg.help("Only this tier [default: each that the server has]")),
    mut_arg("faults", |arg| arg.help("The kinds, each run alone [default: partition,delay,loss,hold,pause,kill]")),
    mut_arg("time", |arg| arg.help("How long each run's load lasts [default: 12 election timeouts, at least 5s]")),
    mut_arg("fail-fast", |arg| arg.help("Stop as soon as `linearizable` reads break their promise")),
    mut_arg("plan", |arg| arg.hide(true)),
)]
pub struct Matrix {
    #[command(flatten)]
    output: Output,
    /// Labs to run at once [default: two for each core, as memory allows]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=64))]
    jobs: Option<usize>,
    #[command(flatten)]
    options: RunOptions,
}

impl Matrix {
    pub fn execute(self) -> Result<Exit> {
        let Output { out, json } = self.output;
        runtime::isolated(async |isolation, interrupt| {
            let (test, subject) = survey(isolation, &self.options.0).await?;
            let matrix = matrix::Matrix::prepare(&test, &subject).map_err(BadInput)?;
            let folder = Folder::create(out.as_deref(), "matrix").map_err(BadInput)?;
            // Fewer than a hunt, since a crowded machine would swamp the latencies.
            let jobs = self
                .jobs
                .unwrap_or_else(|| default_jobs(2, test.spec.nodes()));
            tell(
                json,
                format_args!(
                    "{}, seed {}; runs to make: {}",
                    subject.installed,
                    test.seed,
                    matrix.runs()
                ),
            );
            let mut findings = matrix
                .run(&folder, jobs, interrupt, |cell| {
                    tell(json, format_args!("  {}: {}", cell.folder, finding(cell)))
                })
                .await;
            findings.command = Some(repeating_command(test.seed));
            let overview = overview(&findings);
            let failures = findings
                .cells
                .iter()
                .filter_map(|cell| Some(format!("{}: {}", cell.folder, cell.failure.as_ref()?)));
            Ok(publish(
                &folder,
                FINDINGS,
                &findings,
                &overview,
                json,
                failures.collect(),
            )
            .unless_interrupted(interrupt.is_cancelled()))
        })
    }
}
