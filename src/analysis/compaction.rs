//! Whether etcd may have compacted its history on its own.

use std::path::Path;

use anyhow::Result;

use crate::store::Manifest;
use crate::store::logs::{self, StoredLog};

/// The start of the options that turn it on.
const OPTION: &str = "auto-compaction";
/// What etcd logs before it does so, with its newer logger and with its older one.
const ANNOUNCEMENTS: [&str; 2] = ["starting auto ", "Starting auto-compaction"];
/// What every cluster logs, unless it leaves out lines of the announcements' level.
const ORDINARY_LINE: &str = "became leader";

/// A wrapper, a configuration file or a vendor's build can turn it on without a flag, so the logs
/// in the run's `folder` are asked too.
pub(super) fn may_be_automatic(run: &Manifest, folder: &Path) -> Result<bool> {
    if run.system_file.is_some() || run.server_flags.iter().any(|flag| flag.contains(OPTION)) {
        return Ok(true);
    }
    let paths = logs::list(folder)?;
    let mut is_quiet = !paths.is_empty();
    for path in paths {
        let log = StoredLog::read(&path)?;
        if ANNOUNCEMENTS.iter().any(|text| log.contains(text)) {
            return Ok(true);
        }
        is_quiet &= !log.contains(ORDINARY_LINE);
    }
    Ok(is_quiet)
}
