//! A lab that a person or a script works in, applying steps one at a time through a socket.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::cluster::Crashes;
use super::database::Database;
use super::recorder::Recorder;
use super::stage::{Halt, Stage};
use super::{BadInput, ClusterOptions, Options, Settings, ticking};
use crate::history::EventType;
use crate::lab::{self, Isolation, Lab, NodeId};
use crate::nemesis::{ProcessAction, Role, Step};
use crate::store::{Crash, Folder};
use crate::workload::Operation;

const MAX_STEP_BYTES: u64 = 16_384;
/// A signal to the whole group reaches the command too, which gets this long to end in its own way.
const GRACE: Duration = Duration::from_secs(2);

/// How a step went.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// It was carried out: the step with its roles filled in, or its requests' answers.
    Done(String),
    /// What it waited for did not come.
    Missed(String),
    /// It is not a step, or makes no sense in this lab.
    Refused(String),
    /// It did not take effect.
    Failed(String),
}

/// What the person in a lab should hear of.
pub enum News<'a> {
    /// The lab is up, and the command is about to start.
    Ready,
    /// A node died unasked.
    Crashed(&'a Crash),
}

/// Runs `command` in a new lab, with a database if the options name one, and serves its steps.
///
/// Returns the command's status, or nothing if a signal ended the lab first.
pub async fn host(
    isolation: &Isolation,
    cluster: ClusterOptions,
    mut command: Command,
    interrupt: &CancellationToken,
    tell: &dyn Fn(News<'_>),
) -> Result<Option<ExitStatus>> {
    let wants_database = cluster.system.is_some() || cluster.bin.is_some();
    let for_databases = [
        ("--reads", cluster.reads.is_some()),
        ("--election-timeout", cluster.election_timeout.is_some()),
        ("--raft-multiplier", cluster.raft_multiplier.is_some()),
        ("--start-timeout", cluster.start_timeout.is_some()),
        ("--recovery", cluster.recovery.is_some()),
    ];
    if let Some((option, _)) = for_databases
        .iter()
        .find(|(_, given)| *given && !wants_database)
    {
        return Err(BadInput(anyhow!("{option} needs a database: add --system or --bin")).into());
    }
    let settings = Settings::resolve(&Options {
        cluster,
        ..Options::default()
    })
    .map_err(BadInput)?;
    let lab = Lab::new(isolation, settings.lab()).await?;
    let folder = Folder::create(Some(&lab::scratch_dir().join("logs")), "")?;
    let (recorder, crashes) = (Rc::new(Recorder::new(&folder)?), Crashes::default());
    command
        .env("NETSPLIT_NODES", lab.nodes().join(" "))
        .env("NETSPLIT_LOGS", folder.path());

    let mut database = None;
    if wants_database {
        let subject = settings.subject(&lab.spawner()).await.map_err(BadInput)?;
        if !subject.system.has_adapter() {
            let urls = subject
                .system
                .endpoints(settings.nodes)
                .into_iter()
                .map(|at| format!("http://{at}"))
                .join(",");
            command.env("NETSPLIT_ENDPOINTS", urls);
        }
        let database = database.insert(Database::new(
            &lab,
            &settings,
            subject,
            &folder,
            recorder.clone(),
            crashes.clone(),
        )?);
        let Some(started) = interrupt
            .run_until_cancelled(database.start(&settings))
            .await
        else {
            return Ok(None);
        };
        started?;
    }
    lab.guest(&mut command);
    let mut stage = Stage::new(lab, database, &settings, recorder.clone());
    stage.begin();

    let listener = UnixListener::bind(socket()).context("cannot open the lab's socket")?;
    let program = command.as_std().get_program().to_owned();
    tell(News::Ready);
    let mut guest = command
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))
        .map_err(BadInput)?;
    let fallen = RefCell::new(Vec::new());
    let note_crashes = || {
        for crash in crashes.take() {
            tell(News::Crashed(&crash));
            fallen.borrow_mut().extend(crash.node.parse::<NodeId>());
        }
    };
    let serve = async {
        loop {
            let (caller, _) = listener.accept().await?;
            note_crashes();
            // Counted as killed, so that `restart` brings them back.
            for node in fallen.take() {
                stage
                    .perform(
                        &Step::Process(ProcessAction::Kill, Role::Node(node).into()),
                        interrupt,
                    )
                    .await?;
            }
            // A `do` that has gone away needs no answer.
            let _ = answer(&mut stage, caller).await;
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
        let _ = recorder.flush();
    })
    .await
}

/// A caller that hangs up takes its step back: it is not begun, or its waiting is cut short.
async fn answer(stage: &mut Stage, mut caller: UnixStream) -> Result<()> {
    let mut text = String::new();
    BufReader::new(&mut caller)
        .take(MAX_STEP_BYTES + 1)
        .read_line(&mut text)
        .await?;
    // This fails if the caller has gone, and is only white space before the reply.
    caller.write_all(b" ").await?;
    let abandoned = CancellationToken::new();
    let hang_up = async {
        let _ = caller.read_u8().await;
        abandoned.cancel();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = carry_out(stage, &text, &abandoned) => outcome,
        never = hang_up => never,
    };
    let reply = match outcome {
        Ok(account) => Reply::Done(account),
        Err(halt @ Halt::Missed(_)) => Reply::Missed(halt.to_string()),
        Err(halt @ Halt::Senseless(_)) => Reply::Refused(halt.to_string()),
        Err(halt @ Halt::Failed(_)) => Reply::Failed(halt.to_string()),
    };
    Ok(caller.write_all(&serde_json::to_vec(&reply)?).await?)
}

async fn carry_out(
    stage: &mut Stage,
    text: &str,
    stop: &CancellationToken,
) -> Result<String, Halt> {
    let step = stage.resolve(&text.parse::<Step>().map_err(Halt::Senseless)?)?;
    let answers = stage.perform(&step, stop).await?;
    let mut accounts =
        answers
            .iter()
            .map(|(node, operation, outcome)| match (outcome, operation) {
                (Ok(success), Operation::Read) => format!("{node} ok {}", success.value),
                (Ok(_), _) => format!("{node} ok {}", operation.value()),
                (Err(failure), _) if failure.kind(operation.function()) == EventType::Info => {
                    format!("{node} info {failure}")
                }
                (Err(failure), _) => format!("{node} fail {failure}"),
            });
    Ok(if answers.is_empty() {
        step.to_string()
    } else {
        accounts.join("\n")
    })
}

/// Asks the lab that this process is in to carry out a step.
pub fn ask(step: &str) -> Result<Reply> {
    let outside = |_| {
        BadInput(anyhow!(
            "this is not inside a lab: open one with `netsplit lab`"
        ))
    };
    let mut lab = std::os::unix::net::UnixStream::connect(socket()).map_err(outside)?;
    if step.len() as u64 > MAX_STEP_BYTES {
        return Ok(Reply::Refused(format!(
            "a step is at most {MAX_STEP_BYTES} bytes long"
        )));
    }
    lab.write_all((step.replace('\n', " ") + "\n").as_bytes())?;
    let mut reply = Vec::new();
    lab.read_to_end(&mut reply)?;
    serde_json::from_slice(&reply).context("the lab ended before it answered")
}

fn socket() -> PathBuf {
    lab::scratch_dir().join("steps")
}
