//! `netsplit check`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::Exit;
use super::output::{say, say_json, warn};
use crate::history::{self, ReadOptions};
use crate::report::terminal::summary;
use crate::run::{BadInput, positive_duration};
use crate::store::StoredRun;

/// Check a history or a stored run
#[derive(Args)]
#[command(after_help = "Examples:
  netsplit check store/latest
  netsplit check history.edn --json")]
pub struct Check {
    /// A history, a run folder, or - for standard input
    #[arg(value_name = "FILE|DIR|-")]
    input: PathBuf,
    /// Give up, with the verdict unknown, after this long
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = positive_duration)]
    timeout: Duration,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn execute(self) -> Result<Exit> {
        let reading = ReadOptions::default();
        let checking = crate::check::Options {
            timeout: self.timeout,
            ..Default::default()
        };
        let stored = if self.input.as_os_str() == "-" {
            let history = history::read(std::io::stdin().lock(), &reading).map_err(Into::into);
            history.map(|history| StoredRun::bare(history, &checking))
        } else {
            StoredRun::open(&self.input, &reading, &checking)
        };
        let StoredRun {
            history, results, ..
        } = stored.map_err(BadInput)?;
        history.warnings().iter().for_each(warn);
        if self.json {
            say_json(&results)
        } else {
            say(summary(&results))
        }?;
        Ok(Exit::from(&results))
    }
}
