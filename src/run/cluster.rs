//! The nodes' server processes.

use std::cell::{Cell, RefCell};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::{JoinHandle, spawn_local};

use super::log::Log;
use crate::lab::{Handle, Host, NodeId, Spawner};
use crate::nemesis::ProcessAction;
use crate::store::{Crash, Folder};
use crate::system::{Launch, Member, System, Tuning, server_command};

/// Nodes that died unasked and that nobody has dealt with yet.
pub(super) type Crashes = Rc<RefCell<Vec<Crash>>>;

pub(super) struct Cluster {
    binary: PathBuf,
    spawner: Spawner,
    servers: Vec<Server>,
    crashes: Crashes,
}

struct Server {
    dir: PathBuf,
    launch: Launch,
    log: Log,
    running: Option<Running>,
}

struct Running {
    handle: Handle,
    doomed: Rc<Cell<bool>>,
    exit: JoinHandle<()>,
}

impl Cluster {
    /// Lays out each node's files and its log in `logs`. Starts nothing.
    pub(super) fn new(
        system: &System,
        members: &[Member<'_>],
        tuning: &Tuning,
        spawner: Spawner,
        logs: &Folder,
        crashes: Crashes,
    ) -> Result<Cluster> {
        let mut servers = Vec::new();
        for &member in members {
            let launch = system.launch(member, tuning)?;
            for (name, content) in &launch.files {
                std::fs::write(member.dir.join(name), content)
                    .with_context(|| format!("cannot write {name} for {}", member.node))?;
            }
            let log = Log::new(logs.create_file(&format!("{}.log", member.node))?);
            servers.push(Server {
                dir: member.dir.to_owned(),
                launch,
                log,
                running: None,
            });
        }
        Ok(Cluster {
            binary: system.binary.clone(),
            spawner,
            servers,
            crashes,
        })
    }

    pub(super) fn start(&mut self, node: NodeId) -> Result<()> {
        let server = &mut self.servers[node.index()];
        let (output, drained) = server.log.pipe()?;
        let mut command = server_command(&self.binary);
        command
            .envs(server.launch.env.iter().cloned())
            .args(&server.launch.args)
            .current_dir(&server.dir);
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        let mut process = self.spawner.spawn(Host::Node(node), command)?;

        let (handle, doomed) = (process.handle(), Rc::new(Cell::new(false)));
        let (was_doomed, log, crashes) = (doomed.clone(), server.log.clone(), self.crashes.clone());
        let exit = spawn_local(async move {
            let status = process.child.wait().await;
            process.handle().kill();
            // A node that fell just before our signal reached it still fell by itself.
            let was_asked = was_doomed.get()
                && status
                    .as_ref()
                    .is_ok_and(|status| status.signal() == Some(libc::SIGKILL));
            // The pipe closes when the whole group is gone, and with it the node's ports and locks.
            let _ = tokio::time::timeout(Duration::from_secs(2), drained).await;
            if !was_asked {
                let status =
                    status.map_or_else(|error| error.to_string(), |status| status.to_string());
                crashes.borrow_mut().push(Crash {
                    node: node.to_string(),
                    status,
                    log: log.last_lines(),
                });
            }
        });
        server.running = Some(Running {
            handle,
            doomed,
            exit,
        });
        Ok(())
    }

    /// Returns once each action is seen to have taken effect.
    pub(super) async fn apply(&mut self, actions: &[(ProcessAction, NodeId)]) -> Result<()> {
        let mut dying = Vec::new();
        for &(action, node) in actions {
            let running = &mut self.servers[node.index()].running;
            let handle = running
                .as_ref()
                .map(|running| running.handle.clone())
                .context("it is not running");
            let outcome = match action {
                ProcessAction::Pause => async { handle?.pause().await }.await,
                ProcessAction::Resume => async { handle?.resume().await }.await,
                ProcessAction::Restart => self.start(node),
                ProcessAction::Kill => {
                    dying.extend(running.take().map(Running::kill));
                    Ok(())
                }
            };
            outcome.with_context(|| format!("cannot {action} {node}"))?;
        }
        futures_util::future::try_join_all(dying).await?;
        Ok(())
    }

    pub(super) fn last_lines(&self, node: NodeId) -> Vec<String> {
        self.servers[node.index()].log.last_lines()
    }

    pub(super) async fn stop(&mut self) {
        let running = self
            .servers
            .iter_mut()
            .filter_map(|server| server.running.take());
        futures_util::future::join_all(running.map(Running::kill)).await;
        self.servers.iter().for_each(|server| server.log.finish());
    }
}

impl Running {
    fn kill(self) -> JoinHandle<()> {
        self.doomed.set(true);
        if !self.exit.is_finished() {
            self.handle.kill();
        }
        self.exit
    }
}
