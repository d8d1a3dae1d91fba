//! A trial whose history is wanted as well as its results.

use std::path::Path;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::trial;
use crate::nemesis::Plan;
use crate::run::Options;
use crate::store::StoredRun;

/// Makes a [`trial`] and opens its folder.
pub(super) async fn stored_trial(
    options: &Options,
    plan: Option<&Plan>,
    out: &Path,
    stop: &CancellationToken,
) -> Result<StoredRun> {
    let results = trial(options, plan, out, stop).await?;
    // The run's own results stand: they know of a failure to write the folder.
    Ok(StoredRun {
        results,
        ..StoredRun::open(out, &Default::default(), &Default::default())?
    })
}
