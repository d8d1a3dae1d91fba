//! One test: its phases, its workers and its recorder.
//!
//! Everything here runs on one thread, inside a tokio `LocalSet`.

mod clients;
mod cluster;
mod database;
mod load;
mod log;
mod manifest;
mod observer;
mod options;
mod phases;
mod readiness;
mod recorder;
mod requests;
mod settings;
mod stage;
mod timer;
pub mod workshop;

pub use manifest::command_line;
pub use options::{ClusterOptions, FaultKinds, Options, Pace, Route, positive_duration};
pub use settings::{Settings, Subject};

use std::cell::Cell;
use std::io::Write;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use crate::lab::{Isolation, Lab};
use crate::store::{self, Ending, Folder, Manifest, Results, StoredRun};
use cluster::Crashes;
use database::Database;
use phases::Phases;
use recorder::Recorder;
use stage::Stage;

/// How often the history is flushed and progress is shown.
const TICK: Duration = Duration::from_millis(50);

/// Marks an error as the user's to fix, rather than a failure of the tool or the machine.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct BadInput(pub anyhow::Error);

impl BadInput {
    /// The exit code of a command that ends with this error.
    pub const EXIT_CODE: u8 = 254;
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    /// The nodes are starting.
    Starting,
    /// The load runs while the plan is carried out.
    Loading,
    /// The faults are healed, and the final reads wait for the cluster.
    Recovering,
    /// The history is being checked.
    Checking,
}

/// News from a run in progress.
pub enum Progress<'a> {
    /// The run has its folder, and its nodes are about to start.
    Begun(&'a Manifest),
    /// Comes many times a second.
    Tick {
        /// The phase.
        phase: Phase,
        /// The load's time left, where that is known.
        left: Option<Duration>,
        /// The operations begun.
        operations: u64,
        /// The faults in force.
        faults: Vec<String>,
    },
}

/// Runs one test and stores it, in `out` or else under `store/`.
///
/// Once the run has its folder, a failure is part of its results rather than an error.
pub async fn run(
    isolation: &Isolation,
    options: &Options,
    out: Option<&Path>,
    interrupt: &CancellationToken,
    show: &dyn Fn(Progress<'_>),
) -> Result<(Folder, Results)> {
    let settings = Settings::resolve(options).map_err(BadInput)?;
    let lab = Lab::new(isolation, settings.lab()).await?;
    let subject = interrupt
        .run_until_cancelled(settings.subject(&lab.spawner()))
        .await
        .context("interrupted")?
        .map_err(BadInput)?;
    settings.check_descriptor_limit(&subject.system)?;
    let script = settings.script(&subject);
    let manifest = manifest::describe(options, &settings, &subject)?;

    let folder = Folder::create(out, &subject.system.name).map_err(BadInput)?;
    let mut file = folder.create_file(store::MANIFEST).map_err(BadInput)?;
    writeln!(file, "{}", serde_json::to_string_pretty(&manifest)?)
        .context("cannot write to the run folder")?;
    let transcript = manifest::begin_transcript(&folder, &settings, &manifest, &subject)?;
    let (recorder, crashes) = (Rc::new(Recorder::new(&folder)?), Crashes::default());
    let database = Database::new(
        &lab,
        &settings,
        subject,
        &folder,
        recorder.clone(),
        crashes.clone(),
    )?;
    let mut stage = Stage::new(lab, Some(database), &settings, recorder.clone());
    show(Progress::Begun(&manifest));

    let (stop, phase, mut ending) = (
        interrupt.child_token(),
        Cell::new(Phase::Starting),
        Ending::default(),
    );
    if options.fail_fast {
        recorder.monitor(stop.clone());
    }
    let tick = || {
        // While the nodes start, a crash is a failure to start, which `Database` reports.
        let has_crashed = phase.get() != Phase::Starting && !crashes.borrow().is_empty();
        if recorder.flush().is_err() || has_crashed {
            stop.cancel();
        }
        let left = script
            .time
            .checked_sub(recorder.elapsed())
            .filter(|_| phase.get() == Phase::Loading);
        let (operations, faults) = recorder.progress();
        show(Progress::Tick {
            phase: phase.get(),
            left,
            operations,
            faults,
        });
    };
    let phases = Phases {
        stage: &mut stage,
        settings: &settings,
        recorder: &recorder,
        transcript,
        phase: &phase,
        stop: &stop,
        ending: &mut ending,
    };
    let outcome = ticking(phases.run(&script), tick).await;

    stage.database()?.stop().await;
    ending.failure = outcome
        .and(recorder.flush())
        .err()
        .map(|error| format!("{error:#}"));
    if phase.get() != Phase::Starting {
        ending.crashes = crashes.take();
    }
    if interrupt.is_cancelled() {
        blame_signal(&mut ending);
    }
    blame_machine(&mut ending, &stage.lab);
    if stop.is_cancelled() && !interrupt.is_cancelled() && ending.failure.is_none() {
        ending
            .doubts
            .push("the run stopped early, at its first finding".into());
    }
    ending.relay = Some(stage.lab.relay_report()).filter(|relay| !relay.is_idle());
    ending.interrupted = interrupt.is_cancelled();

    phase.set(Phase::Checking);
    let stored = folder.clone();
    let results = ticking(
        tokio::task::spawn_blocking(move || conclude(&stored, manifest, ending)),
        tick,
    )
    .await??;
    Ok((folder, results))
}

async fn ticking<T>(work: impl Future<Output = T>, tick: impl Fn()) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        tick();
        if let Ok(result) = tokio::time::timeout(TICK, &mut work).await {
            return result;
        }
    }
}

/// A shutdown or a cancelled job signals the nodes too. A death ends the run at once, so one in an
/// interrupted run came at about the time of the signal, and proves nothing.
fn blame_signal(ending: &mut Ending) {
    ending.doubts.extend(ending.crashes.drain(..).map(|crash| {
        format!(
            "{} died ({}), perhaps of the same signal",
            crash.node, crash.status
        )
    }));
}

/// A node that died for want of memory or disk is this machine's failure, not a finding.
fn blame_machine(ending: &mut Ending, lab: &Lab) {
    let by_sigkill = ending
        .crashes
        .iter()
        .all(|crash| crash.status.contains("SIGKILL"));
    let Some(cause) = lab.exhausted(by_sigkill) else {
        return;
    };
    if let Some(crash) = std::mem::take(&mut ending.crashes).first() {
        ending.failure = Some(format!(
            "{} died ({}), and {cause}",
            crash.node, crash.status
        ));
    } else if let Some(failure) = &mut ending.failure {
        *failure = format!("{cause}\n{failure}");
    }
}

/// Checks the history as it lies on disk, just as `netsplit check` will.
fn conclude(folder: &Folder, manifest: Manifest, ending: Ending) -> Result<Results> {
    // So that a kill during the check loses no finding. The second write reports a failure.
    let _ = folder.write_json(
        store::RESULTS,
        &Results::unchecked(ending.clone(), manifest.clone()),
    );
    let stored = StoredRun::assemble(
        folder.path(),
        manifest,
        ending,
        &Default::default(),
        &Default::default(),
    )?;
    // The results go last, so that they tell of a page that could not be written.
    let mut results = stored.results.clone();
    if let Err(error) = folder.write(store::REPORT, crate::report::page(&stored)) {
        results.fail(&error);
    }
    if let Err(error) = folder.write_json(store::RESULTS, &results) {
        results.fail(&error);
    }
    Ok(results)
}
