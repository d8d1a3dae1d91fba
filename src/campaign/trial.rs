//! One run of a campaign. Each is a process of its own, since a process has one lab in its life.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::lab::{self, Isolation, Lab};
use crate::nemesis::Plan;
use crate::run::{BadInput, Options, Settings, Subject};
use crate::store::{Results, StoredRun};

/// Refuses what no run could do, and tells what the system is. A process can call this once.
///
/// Being isolated, the campaign takes all its runs and their data with it however it ends.
pub async fn survey(isolation: &Isolation, options: &Options) -> Result<(Settings, Subject)> {
    let settings = Settings::resolve(options).map_err(BadInput)?;
    let lab = Lab::new(
        isolation,
        lab::Config {
            nodes: 1,
            ..settings.lab()
        },
    )
    .await?;
    let subject = settings.subject(&lab.spawner()).await.map_err(BadInput)?;
    Ok((settings, subject))
}

/// Runs `netsplit run` into `out`, with `plan` in place of the options' own plan or faults.
///
/// Cancelling `stop` is like Ctrl-C. An error means that the run left no results.
pub async fn trial(
    options: &Options,
    plan: Option<&Plan>,
    out: &Path,
    stop: &CancellationToken,
) -> Result<Results> {
    let mut options = options.clone();
    if plan.is_some() {
        (options.plan, options.faults) = (Some("-".into()), None);
    }
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("netsplit")
        .args(["run", "--json", "--out"])
        .arg(out)
        .args(options.to_args());
    // Its own group, or it would get a terminal's Ctrl-C as well as ours, and take two for "hurry".
    command.process_group(0).kill_on_drop(true);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start a run")?;
    let pid = Pid::from_raw(child.id().context("the run has no process")? as i32);
    if let Some((mut stdin, plan)) = child.stdin.take().zip(plan) {
        // If it has ended already, its own message says why.
        let _ = stdin.write_all(plan.to_string().as_bytes()).await;
    }
    let mut ended = std::pin::pin!(child.wait_with_output());
    let output = match stop.run_until_cancelled(&mut ended).await {
        Some(output) => output,
        None => {
            let _ = kill(pid, Signal::SIGINT);
            ended.await
        }
    }?;
    serde_json::from_slice(&output.stdout).map_err(|_| {
        let said = String::from_utf8_lossy(&output.stderr);
        let error = anyhow!(
            "{}",
            said.split_once("netsplit: ")
                .map_or(&*output.status.to_string(), |(_, cause)| cause.trim())
        );
        if output.status.code() == Some(BadInput::EXIT_CODE.into()) {
            BadInput(error).into()
        } else {
            error
        }
    })
}

/// Makes a [`trial`] and opens its folder.
pub(super) async fn stored_trial(
    options: &Options,
    plan: Option<&Plan>,
    out: &Path,
    stop: &CancellationToken,
) -> Result<StoredRun> {
    StoredRun::judged(out, trial(options, plan, out, stop).await?)
}
