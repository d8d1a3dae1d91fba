//! Puts a system file's questions to the nodes, and leaves the rest to the client that it names.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::adapter::{AdapterClient, Adapters};
use super::format::Described;
use super::question::{Question, Reply, Source, text_of};
use super::template::Globals;
use crate::lab::NodeId;
use crate::system::client::{Call, Client, Connection, Status, excerpt};
use crate::system::http::Http;
use crate::workload::{Failure, Outcome};

const MAX_REPLY_BYTES: u64 = 64 << 10;
/// Starting a program costs far more than a request does.
const BETWEEN_COMMANDS: Duration = Duration::from_millis(200);

pub(super) struct FileClient {
    file: Rc<Described>,
    globals: Rc<Globals>,
    connection: Connection,
    inner: Box<dyn Client>,
    adapter: AdapterClient,
    next_command: Instant,
}

impl FileClient {
    pub(super) fn new(
        file: Rc<Described>,
        globals: Rc<Globals>,
        adapters: Adapters,
        connection: Connection,
        inner: Box<dyn Client>,
    ) -> FileClient {
        FileClient {
            file,
            globals,
            adapter: AdapterClient::new(adapters, connection.clone()),
            connection,
            inner,
            next_command: Instant::now(),
        }
    }

    /// Asks the question of this section, and has `read` make sense of the reply.
    async fn ask<T>(
        &mut self,
        (section, question): (&str, &Question),
        node: NodeId,
        deadline: Instant,
        read: impl FnOnce(&Reply) -> Result<T>,
    ) -> Result<T, Failure> {
        let reply = timeout_at(deadline, self.reply(section, question, node, deadline)).await;
        let reply = reply.context("no reply in time").and_then(|reply| reply);
        reply
            .and_then(|reply| read(&reply))
            .map_err(|error| Failure::Refused(format!("[{section}]: {error:#}").into()))
    }

    async fn reply(
        &mut self,
        section: &str,
        question: &Question,
        node: NodeId,
        deadline: Instant,
    ) -> Result<Reply> {
        let (refusal, text) = match &question.source {
            Source::Tcp(port, send) => {
                // A version is whatever comes before the node hangs up.
                let until = Some(question.expect.as_deref().unwrap_or_default());
                let until = until.filter(|_| section != "version");
                (None, self.exchange(node, port.get(), send, until).await?)
            }
            Source::Http(port, path) => {
                let nodes = (0..self.globals.nodes).map(NodeId::new);
                let endpoints = nodes.map(|node| (node.address(), port.get()).into());
                let http = Http::new(endpoints.collect(), &self.connection);
                let response = http.get(node, path, deadline).await?;
                let refusal = format!("HTTP {}: {}", response.status, excerpt(&response.body));
                let text = String::from_utf8_lossy(&response.body).into_owned();
                ((!response.status.is_success()).then_some(refusal), text)
            }
            Source::Command(command) => {
                sleep_until(self.next_command).await;
                let command = command.render(&self.globals.scope(node))?;
                let finished = command.run(self.connection.spawner()?).await?;
                self.next_command = Instant::now() + BETWEEN_COMMANDS;
                match finished.success() {
                    Ok(text) => (None, text),
                    Err(error) => (Some(error.to_string()), String::new()),
                }
            }
            Source::Adapter => (
                None,
                text_of(&self.adapter.ask(node, section, deadline).await?),
            ),
        };
        Ok(Reply { refusal, text })
    }

    /// Reads until the text `until` has come, or the node has hung up.
    async fn exchange(
        &self,
        node: NodeId,
        port: u16,
        send: &str,
        until: Option<&str>,
    ) -> Result<String> {
        let socket = TcpSocket::new_v4()?;
        if let Some(source) = self.connection.source {
            socket.bind((source, 0).into())?;
        }
        let mut stream = socket.connect((node.address(), port).into()).await?;
        stream.write_all(send.as_bytes()).await?;
        let (mut stream, mut reply) = (stream.take(MAX_REPLY_BYTES), Vec::new());
        loop {
            let text = String::from_utf8_lossy(&reply).into_owned();
            if until.is_some_and(|until| text.contains(until))
                || stream.read_buf(&mut reply).await? == 0
            {
                return Ok(text);
            }
        }
    }
}

#[async_trait(?Send)]
impl Client for FileClient {
    async fn execute(&mut self, call: &mut Call<'_>) -> Outcome {
        self.inner.execute(call).await
    }

    async fn warm_up(&mut self, read: &mut Call<'_>) {
        self.inner.warm_up(read).await;
    }

    async fn status(&mut self, node: NodeId, deadline: Instant) -> Result<Status, Failure> {
        let (file, nodes) = (self.file.clone(), self.globals.nodes);
        let Some(question) = &file.leader else {
            return self.inner.status(node, deadline).await;
        };
        let read = |reply: &Reply| question.status(reply, node, nodes);
        self.ask(("leader", question), node, deadline, read).await
    }

    async fn ready(&mut self, node: NodeId, deadline: Instant) -> Result<(), Failure> {
        let file = self.file.clone();
        let Some(question) = &file.ready else {
            return Ok(());
        };
        let read = |reply: &Reply| question.affirmed(reply).map(drop);
        self.ask(("ready", question), node, deadline, read).await
    }

    async fn version(
        &mut self,
        node: NodeId,
        deadline: Instant,
    ) -> Result<Option<String>, Failure> {
        let file = self.file.clone();
        let Some(question) = &file.version else {
            return Ok(None);
        };
        let read = |reply: &Reply| question.version(reply).map(Some);
        self.ask(("version", question), node, deadline, read).await
    }
}
