//! `netsplit replay`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::Exit;
use super::run::{Output, run_and_print};
use crate::run::{BadInput, Options};
use crate::store::{Binary, Manifest, PLAN, read_stored};
use crate::system::SystemName;

/// Repeat a stored run, with its options, seed and plan
///
/// The seed fixes netsplit's choices, not the database's scheduling, so a violation may take
/// several replays to show again. A run folder may come from a stranger: the server program, a
/// system file and server flags are taken only from this command line.
#[derive(Args)]
#[command(after_help = "Examples:
  netsplit replay store/latest
  netsplit replay their-run --bin ./etcd-3.5.30/etcd    Try another version",
    mut_arg("plan", |arg| arg.hide(true)),
    mut_arg("faults", |arg| arg.hide(true)),
)]
pub struct Replay {
    /// The run folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    output: Output,
    /// Leave out the server flags that the stored run had
    #[arg(long, conflicts_with = "server_flags")]
    no_server_flags: bool,
    #[command(flatten)]
    overrides: Options,
}

impl Replay {
    pub fn execute(self) -> Result<Exit> {
        let stored = Manifest::read(&self.folder).map_err(BadInput)?;
        self.refuse_what_only_the_folder_names(&stored)
            .map_err(BadInput)?;
        let plan = self.folder.join(PLAN);
        read_stored(&plan).map_err(BadInput)?;
        let options = Options {
            plan: Some(plan),
            ..self.overrides
        };
        run_and_print(&options, &self.output, |now| {
            difference(&stored.binary, &now.binary)
        })
    }

    fn refuse_what_only_the_folder_names(&self, stored: &Manifest) -> Result<()> {
        let given = &self.overrides;
        ensure!(
            given.plan.is_none() && given.faults.is_none(),
            "a replay follows the stored plan: leave out --plan and --faults"
        );
        if let Some(file) = &stored.system_file {
            ensure!(
                matches!(given.cluster.system, Some(SystemName::File(_))),
                "this run used the system file {file:?}, which names programs to start: if you trust your copy, give it with --system"
            );
        }
        // A server flag can start a program too, as Consul's watches do.
        ensure!(
            stored.server_flags.is_empty()
                || !given.server_flags.is_empty()
                || self.no_server_flags,
            "this run gave its servers the flags {:?}: if you trust them, repeat them after --, or else add --no-server-flags",
            stored.server_flags
        );
        Ok(())
    }
}

fn difference(stored: &Binary, now: &Binary) -> Option<String> {
    let name = |binary: &Binary| {
        format!(
            "{}, SHA-256 {:.12}",
            binary.version.as_ref().unwrap_or(&binary.path),
            binary.sha256
        )
    };
    (stored.sha256 != now.sha256).then(|| {
        format!(
            "The binary differs: the stored run had {}; this is {}.",
            name(stored),
            name(now)
        )
    })
}
