//! `netsplit export`

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use serde_json::Value;

use super::Exit;
use super::check::{Reading, json_value};
use super::output::{emit, warn};
use crate::history;
use crate::run::BadInput;

/// Print a history as EDN, for Knossos or Jepsen
#[derive(Args)]
#[command(after_help = "Examples:
  netsplit export store/latest > history.edn
  netsplit export store/latest --key 3 > key-3.edn")]
pub struct Export {
    /// A history, a run folder, or - for standard input
    #[arg(value_name = "FILE|DIR|-")]
    path: PathBuf,
    #[command(flatten)]
    reading: Reading,
    /// Only this key, with plain values: Knossos checks one register at a time
    #[arg(long, value_name = "JSON", value_parser = json_value, allow_negative_numbers = true)]
    key: Option<Value>,
}

impl Export {
    pub fn execute(self) -> Result<Exit> {
        let history = self
            .reading
            .read(&self.path, &Value::Null)
            .map_err(BadInput)?;
        history.warnings().iter().for_each(warn);
        let mut edn = Vec::new();
        match &self.key {
            None => history::write_edn(&history, &mut edn)?,
            Some(wanted) => {
                let mut keys = history.operations().iter().map(|operation| operation.key);
                let key = keys.find(|&key| history.value(key) == *wanted);
                let key =
                    key.ok_or_else(|| BadInput(anyhow!("the history has no key {wanted}")))?;
                history::write_edn_key(&history, key, &mut edn)?;
            }
        }
        emit(&edn)?;
        Ok(Exit::Valid)
    }
}
