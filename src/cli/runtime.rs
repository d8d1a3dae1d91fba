//! What every command with a lab stands on: private namespaces, a runtime, and signals.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;
use tokio_util::sync::CancellationToken;

use super::Exit;
use crate::lab::{self, Isolation};

/// The exit code of a command that a signal ended.
pub const INTERRUPTED: u8 = 130;

/// Runs `command` in private namespaces. The first signal cancels its token; a second ends it at once.
pub fn isolated(
    command: impl AsyncFnOnce(&Isolation, &CancellationToken) -> Result<Exit>,
) -> Result<Exit> {
    let isolation = lab::isolate()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let interrupt = CancellationToken::new();
    let outcome = LocalSet::new().block_on(&runtime, async {
        for kind in [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
        ] {
            let (mut signals, interrupt) = (signal(kind)?, interrupt.clone());
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    if interrupt.is_cancelled() {
                        std::process::exit(INTERRUPTED.into());
                    }
                    interrupt.cancel();
                }
            });
        }
        command(&isolation, &interrupt).await
    });
    runtime.shutdown_background();
    match outcome {
        Err(_) if interrupt.is_cancelled() => Ok(Exit::Interrupted),
        outcome => outcome,
    }
}
