//! Keeping a lab up for as long as the user's command runs in it.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use tokio::net::UnixListener;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::steps::{answer, socket};
use crate::fault::{self, clock, disk};
use crate::lab::{self, Isolation, Lab};
use crate::plan::Load;
use crate::run::{BadInput, Fixture, StepExecutor, Subject, Test, ticking};
use crate::store::{Folder, Results, Spec};
use crate::system::Exit;
use crate::system::tls::{self, AUTHORITY_FILE};

/// The options that a lab without a database can use.
const LAB_OPTIONS: &[&str] = &[
    "plan", "faults", "time", "nodes", "shaper", "data-dir", "seed",
];
/// A signal to the whole group reaches the command too, which gets this long to end in its own way.
const GRACE: Duration = Duration::from_secs(2);

/// What the person in a lab should hear of.
pub enum News<'a> {
    /// The lab is up, and the command is about to start.
    Ready,
    /// A node died unasked.
    Crashed(&'a Exit),
}

/// Unless the options name the faults, any step may come, so the nodes get all that they can.
fn prepare(lab: &mut Lab, test: &Test, subject: &Subject) -> Result<()> {
    if test.kinds.is_some() || test.plan.is_some() {
        return test.prepare(lab, subject);
    }
    for kind in [disk::POWER_OFF, clock::CLOCK] {
        // A step that needs what is missing says why.
        let _ = fault::prepare(&[kind], lab, &*subject.system);
    }
    Ok(())
}

/// How a lab ended.
pub struct Ended {
    /// The command's status, or nothing if a signal ended the lab first.
    pub status: Option<ExitStatus>,
    /// The folder and the results of a lab that was given faults or a folder.
    pub kept: Option<(Folder, Results)>,
}

/// Whether the lab has a database. If not, an option that only a database can use is refused.
fn wants_database(test: &Test) -> Result<bool> {
    if test.spec.system.is_some() || test.spec.bin.is_some() {
        return Ok(true);
    }
    let flags = test.spec.server_flags.first().map(|_| "server-flag");
    let given = test.given.options().into_iter().map(|(name, _)| name);
    if let Some(name) = given.chain(flags).find(|name| !LAB_OPTIONS.contains(name)) {
        bail!("--{name} needs a database: add --system or --bin");
    }
    test.validate(test.shape(None)).map(|()| false)
}

/// Runs `command` in a new lab, with a database if the options name one, and serves its steps.
/// The faults that the options name happen meanwhile.
pub async fn host(
    isolation: &Isolation,
    spec: &Spec,
    out: Option<&Path>,
    mut command: Command,
    interrupt: &CancellationToken,
    tell: &dyn Fn(News<'_>),
) -> Result<Ended> {
    let test = Test::new(spec).map_err(BadInput)?;
    let has_database = wants_database(&test).map_err(BadInput)?;
    let mut lab = Lab::new(isolation, test.lab()).await?;
    let mut subject = None;
    if has_database {
        let subject = subject.insert(test.subject(&lab).await.map_err(BadInput)?);
        prepare(&mut lab, &test, subject).map_err(BadInput)?;
    }
    let is_kept = out.is_some() || spec.plan.is_some() || spec.faults.is_some();
    let scratch = lab::scratch_dir().join("logs");
    let folder =
        Folder::create(if is_kept { out } else { Some(&scratch) }, "lab").map_err(BadInput)?;
    let mut fixture = is_kept
        .then(|| Fixture::new(&test, subject.as_ref(), &folder))
        .transpose()?;

    let nodes = lab.nodes().take(test.spec.nodes());
    command
        .env("NETSPLIT_NODES", nodes.clone().join(" "))
        .env("NETSPLIT_LOGS", std::path::absolute(folder.path())?);
    let facts = subject.as_ref().map(|subject| subject.system.facts());
    if let Some((port, certificates)) = facts.and_then(|facts| Some((facts.port?, &facts.tls))) {
        let scheme = tls::scheme(certificates);
        let mut urls = nodes.map(|node| format!("{scheme}://{}:{port}", node.address()));
        command.env("NETSPLIT_ENDPOINTS", urls.join(","));
        if let Some(certificates) = certificates {
            folder.write(AUTHORITY_FILE, &certificates.authority)?;
            let file = std::path::absolute(folder.path().join(AUTHORITY_FILE))?;
            command.env("NETSPLIT_CACERT", file);
        }
    }
    lab.guest(&mut command);
    let mut executor = StepExecutor::new(lab, &test, subject, &folder)?;
    if let Some(fixture) = &mut fixture {
        fixture.attach(&mut executor);
    }
    let Some(started) = interrupt
        .run_until_cancelled(executor.start(Load::Off))
        .await
    else {
        return Ok(Ended {
            status: None,
            kept: None,
        });
    };
    started?;

    let executor = Mutex::new(executor);
    let (over, deaths) = (CancellationToken::new(), RefCell::new(Vec::new()));
    let faults = async {
        if let Some(fixture) = &mut fixture {
            fixture.follow(&executor, &over).await;
        }
    };
    let guest = async {
        let _over = over.drop_guard_ref();
        attend(&mut command, &executor, &deaths, interrupt, tell).await
    };
    // The guest goes first, to start before the plan takes the executor.
    let (status, ()) = tokio::join!(biased; guest, faults);
    let (status, mut kept) = (status?, None);
    if let Some(fixture) = fixture {
        let words =
            std::iter::once(command.as_std().get_program()).chain(command.as_std().get_args());
        let (words, executor) = (
            words.map(OsStr::to_string_lossy).join(" "),
            &mut executor.into_inner(),
        );
        let finished = status.filter(|_| !interrupt.is_cancelled());
        kept = Some((
            folder,
            fixture
                .conclude(executor, words, finished, deaths.take())
                .await?,
        ));
    }
    Ok(Ended { status, kept })
}

/// Runs the command, and until it ends serves its steps and notes the nodes' deaths.
async fn attend(
    command: &mut Command,
    executor: &Mutex<StepExecutor>,
    deaths: &RefCell<Vec<Exit>>,
    interrupt: &CancellationToken,
    tell: &dyn Fn(News<'_>),
) -> Result<Option<ExitStatus>> {
    let (exits, flush) = {
        let executor = executor.lock().await;
        (executor.exits(), executor.flusher())
    };
    let listener = UnixListener::bind(socket()).context("cannot open the lab's socket")?;
    tell(News::Ready);
    let mut guest = command
        .spawn()
        .with_context(|| format!("cannot run {}", command.as_std().get_program().display()))
        .map_err(BadInput)?;
    let note_crashes = || {
        for exit in exits.take() {
            tell(News::Crashed(&exit));
            deaths.borrow_mut().push(exit);
        }
    };
    let serve = async {
        loop {
            let (caller, _) = listener.accept().await?;
            let mut executor = executor.lock().await;
            note_crashes();
            executor.accept_crashes();
            // A `do` that has gone away needs no answer.
            let _ = answer(&mut executor, caller).await;
        }
    };
    let ended = async {
        tokio::select! {
            status = guest.wait() => Ok(Some(status?)),
            failure = serve => failure,
            () = async { interrupt.cancelled().await; tokio::time::sleep(GRACE).await } => Ok(None),
        }
    };
    ticking(ended, || {
        note_crashes();
        let _ = flush();
    })
    .await
}
