//! Running one of a system file's commands to its end, on the clients' host.

use std::fmt::{self, Display, Formatter};
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result};
use tokio::io::{AsyncRead, AsyncReadExt, copy, sink};
use tokio::process::Command;

use super::log::{last_lines, quote};
use crate::lab::{self, Handle, Host, Spawner};

/// Of each of standard output and standard error.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// A program, found already, and its arguments.
#[derive(Clone, Debug, Default)]
pub struct CommandLine {
    pub(super) program: String,
    pub(super) args: Vec<String>,
    pub(super) env: Vec<(String, String)>,
}

/// How a command ended, and the start of what it printed.
pub struct Finished {
    /// Its status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    stderr: String,
}

/// Kills a program and its descendants when its caller stops waiting.
pub(super) struct KillOnDrop(pub(super) Handle);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}

impl CommandLine {
    /// A command that has our environment, without the proxy variables, and the file's.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        lab::remove_proxy_variables(command.as_std_mut());
        command.args(&self.args).envs(self.env.clone());
        command
    }

    /// Runs it without input.
    pub async fn run(&self, spawner: &Spawner) -> Result<Finished> {
        let mut command = self.command();
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        finish(command, spawner).await
    }
}

/// Runs a command whose standard input and output are set already.
pub async fn finish(mut command: Command, spawner: &Spawner) -> Result<Finished> {
    command.stderr(Stdio::piped());
    let mut process = spawner.spawn(Host::Clients, command)?;
    let descendants = KillOnDrop(process.handle());
    let (stdout, stderr) = (process.child.stdout.take(), process.child.stderr.take());
    // What it leaves running would keep the pipes open.
    let status = async {
        let status = process.child.wait().await;
        drop(descendants);
        status
    };
    let (status, stdout, stderr) = tokio::try_join!(status, read(stdout), read(stderr))
        .context("cannot read the command's output")?;
    Ok(Finished {
        status,
        stdout,
        stderr,
    })
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let mut kept = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe)
            .take(MAX_OUTPUT_BYTES)
            .read_to_end(&mut kept)
            .await?;
        copy(&mut pipe, &mut sink()).await?;
    }
    Ok(String::from_utf8_lossy_owned(kept))
}

impl Finished {
    /// The end of its standard output and standard error together.
    pub fn last_lines(&self) -> Vec<String> {
        last_lines(format!("{}\n{}", self.stdout, self.stderr).as_bytes())
    }

    /// Its standard output, or else an error with its status and last lines.
    pub fn success(self) -> Result<String> {
        anyhow::ensure!(
            self.status.success(),
            "the command failed ({}){}",
            self.status,
            quote("Its output", "ends", &self.last_lines())
        );
        Ok(self.stdout)
    }
}

impl Display for CommandLine {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.program)?;
        self.args.iter().try_for_each(|word| write!(f, " {word}"))
    }
}
