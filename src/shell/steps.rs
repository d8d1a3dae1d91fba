//! Steps that arrive one at a time through the lab's socket.

use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use crate::fault::parse_step;
use crate::history::EventType;
use crate::lab;
use crate::plan::Step;
use crate::run::{Answer, BadInput, StepError, StepExecutor};

const MAX_STEP_BYTES: u64 = 16_384;

/// How a step went.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// It was carried out: the step with its roles filled in, or its requests' answers.
    Done(String),
    /// It begins or ends a fault, and found nothing to change: the step with its roles filled in.
    Unchanged(String),
    /// What it waited for did not come.
    Missed(String),
    /// It is not a step, or makes no sense in this lab.
    Refused(String),
    /// It did not take effect.
    Failed(String),
}

/// A caller that hangs up takes its step back: it is not begun, or its waiting is cut short.
pub(super) async fn answer(executor: &mut StepExecutor, mut caller: UnixStream) -> Result<()> {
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
        outcome = carry_out(executor, &text, &abandoned) => outcome,
        never = hang_up => never,
    };
    let reply = match outcome {
        Ok(reply) => reply,
        Err(error @ StepError::Missed(_)) => Reply::Missed(error.to_string()),
        Err(error @ StepError::Invalid(_)) => Reply::Refused(error.to_string()),
        Err(error @ StepError::Failed(_)) => Reply::Failed(error.to_string()),
    };
    Ok(caller.write_all(&serde_json::to_vec(&reply)?).await?)
}

async fn carry_out(
    executor: &mut StepExecutor,
    text: &str,
    stop: &CancellationToken,
) -> Result<Reply, StepError> {
    if text.trim().eq_ignore_ascii_case("status") {
        return Ok(Reply::Done(executor.status()));
    }
    let step = executor.transcribe(&parse_step(text).map_err(StepError::Invalid)?)?;
    let before = executor.changes();
    let answers = executor.perform(&step, stop).await?;
    Ok(match step {
        Step::Fault(_) | Step::End(_) if executor.changes() == before => {
            Reply::Unchanged(step.to_string())
        }
        _ if answers.is_empty() => Reply::Done(step.to_string()),
        _ => Reply::Done(answers.iter().map(account).join("\n")),
    })
}

fn account((node, operation, outcome): &Answer) -> String {
    match outcome {
        Ok(success) => format!(
            "{node} ok {}",
            success.value.as_ref().unwrap_or(&operation.value)
        ),
        Err(failure) if failure.event_type(operation) == EventType::Info => {
            format!("{node} info {failure}")
        }
        Err(failure) => format!("{node} fail {failure}"),
    }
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

pub(super) fn socket() -> PathBuf {
    lab::scratch_dir().join("steps")
}
