//! `netsplit audit`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;

use super::exit::Exit;
use super::hunt::default_jobs;
use super::output::tell;
use super::overview::{publish, repeating_command};
use super::run::Output;
use super::runtime;
use crate::campaign::{audit, survey};
use crate::history::counted;
use crate::report::audit::{overview, result};
use crate::run::BadInput;
use crate::store::audit::FINDINGS;
use crate::store::{Folder, Spec};

/// Say which known bugs a server program has, by running the plan of each
///
/// Exits 1 if a bug is reproduced or any other violation is found, and 2 if a plan could not be
/// tried.
#[derive(Args)]
#[command(after_help = "Examples:
  netsplit audit --bin ./etcd
  netsplit audit --system consul
  netsplit audit --plan read-index-retry --plan mine.plan")]
pub struct Audit {
    #[command(flatten)]
    output: Output,
    /// etcd, consul, or a TOML file that describes your own [default: the plans' own, or etcd]
    #[arg(long)]
    system: Option<String>,
    /// The server program (by default the one on PATH)
    #[arg(long, value_name = "PATH")]
    bin: Option<PathBuf>,
    /// Only this plan; give it again for more [default: each built-in plan of the system's bugs]
    #[arg(long, value_name = "NAME|FILE")]
    plan: Vec<PathBuf>,
    /// Fixes netsplit's choices, though not the database's scheduling [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Labs to run at once [default: two for each core, as memory allows]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=64))]
    jobs: Option<usize>,
    /// Appended to each server's command line
    #[arg(last = true, value_name = "SERVER FLAGS")]
    server_flags: Vec<String>,
}

impl Audit {
    pub fn execute(self) -> Result<Exit> {
        let Output { out, json } = self.output;
        let spec = Spec {
            system: self.system,
            bin: self.bin,
            seed: self.seed,
            server_flags: self.server_flags,
            ..Spec::default()
        };
        let audit = audit::Audit::prepare(spec, &self.plan).map_err(BadInput)?;
        runtime::isolated(async |isolation, interrupt| {
            let surveyed = survey(isolation, audit.spec()).await?;
            let (test, subject) = &surveyed;
            let folder = Folder::create(out.as_deref(), "audit").map_err(BadInput)?;
            // Fewer than a hunt, since a crowded machine would upset the plans' timing.
            let jobs = (self.jobs).unwrap_or_else(|| default_jobs(2, test.spec.nodes()));
            let plans = counted(audit.plans() as u64, "plan");
            tell(json, format_args!("{}: {plans}", subject.installed));
            let mut findings = audit
                .run(&surveyed, &folder, jobs, interrupt, |plan| {
                    tell(json, format_args!("  {}: {}", plan.name, result(plan)))
                })
                .await;
            findings.command = Some(repeating_command(test.seed));
            let overview = overview(&findings);
            let failures = (findings.plans.iter())
                .filter_map(|plan| Some(format!("{}: {}", plan.name, plan.failure.as_ref()?)));
            let failures = failures.collect();
            Ok(
                publish(&folder, FINDINGS, &findings, &overview, json, failures)
                    .unless_interrupted(interrupt.is_cancelled()),
            )
        })
    }
}
