//! The step `wait`, and measuring how long a recovery took.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::executor::{StepError, StepExecutor};
use super::leader_watch::Views;
use crate::lab::NodeId;
use crate::plan::{Condition, LogLine, Step, format_duration};
use crate::store::Recovery;
use crate::system::Cluster;

/// A wait for recovery that ends this soon found a cluster that had recovered already.
const ALREADY_RECOVERED: Duration = Duration::from_millis(250);
/// A wait that lasts this long looks at TCP's timers, which costs too much to do for every wait.
const SLOW_WAIT: Duration = Duration::from_secs(1);

impl StepExecutor {
    /// Waits for a condition. Unless the user gave the deadline, it counts from the end of TCP's
    /// backoff, which grows with the length of a cut and is no fault of the database's.
    pub(super) async fn wait(
        &mut self,
        condition: &Condition,
        within: Option<Duration>,
    ) -> Result<(), StepError> {
        let (nodes, deposed, began) = (self.spec.nodes(), self.roles.last_leader(), Instant::now());
        let (given, timers) = (within.or(self.spec.recovery), self.tcp_backoff());
        let hosts = self.roles.hosts();
        let database = self.database()?;
        // Counted from the start of the wait.
        let (backoff, usual) = (Cell::new(Duration::ZERO), database.recovery_limit);
        let limit = || given.unwrap_or(usual + Duration::from_secs(backoff.get().as_secs()));
        let deadline = async {
            let look = async {
                sleep(SLOW_WAIT).await;
                let left = timers.await;
                backoff.set(if left.is_zero() {
                    left
                } else {
                    began.elapsed() + left
                });
            };
            let _ = timeout(limit(), look).await;
            sleep_until(began + limit()).await;
        };
        let waiting = async {
            let leaders = database
                .leaders
                .as_ref()
                .context("this system does not tell who leads");
            match condition {
                Condition::Leader => {
                    leaders?.until(Views::elected).await;
                }
                Condition::NewLeader => {
                    let is_new =
                        |views: &Views| views.elected().filter(|leader| Some(*leader) != deposed);
                    return Ok(Some(leaders?.until(is_new).await));
                }
                Condition::Election => {
                    leaders?
                        .until(|views| views.in_election().then_some(()))
                        .await
                }
                Condition::Write(target) => {
                    database
                        .requests
                        .write_until_acknowledged(&target.nodes(nodes), database.election_timeout)
                        .await?
                }
                Condition::Requests => database.requests.ended().await,
                Condition::Recovery => database.settle().await,
                Condition::Log(line) => {
                    return first_to_print(line, &database.cluster, hosts)
                        .await
                        .map(Some);
                }
            }
            Ok(None)
        };
        let outcome = tokio::select! {
            biased;
            outcome = waiting => Some(outcome),
            () = deadline => None,
        };
        let (limit, backoff) = (limit(), backoff.get());
        let Some(outcome) = outcome else {
            let mut message = format!(
                "`wait {condition}` did not end within {}",
                format_duration(limit)
            );
            if *condition == Condition::Recovery {
                let (node, how) = database.straggler();
                message += &format!(": {node} {how}");
            }
            if backoff > limit {
                message += &format!(
                    "; TCP's backoff after the fault lasted up to {backoff:.1?}, which may be the cause"
                );
            }
            return Err(StepError::Missed(message));
        };
        match (condition, outcome.map_err(StepError::Invalid)?) {
            (Condition::NewLeader, leader) => self.roles.note_leader(leader),
            (Condition::Recovery, _) => self.note_recovery(began, backoff),
            (Condition::Log(line), Some(node)) => (self.roles)
                .name_node(line.name.as_deref(), node)
                .map_err(StepError::Invalid)?,
            _ => {}
        }
        Ok(())
    }

    /// A line may come before the step that causes it has ended, so `wait log` counts from the
    /// beginning of the last step that was neither a `let` nor another such wait.
    pub(super) fn skip_old_log_lines(&self, step: &Step) {
        let keeps_lines = match step {
            Step::Wait { condition, .. } => matches!(condition, Condition::Log(_)),
            _ => matches!(step, Step::Let { .. }),
        };
        if !keeps_lines {
            self.skip_log_lines();
        }
    }

    pub(super) fn skip_log_lines(&self) {
        let logs = self.database.iter().flat_map(|it| it.cluster.logs());
        logs.for_each(|(_, log)| log.skip_lines());
    }

    /// A cluster that recovered before anybody waited for it did so at an unknown time.
    fn note_recovery(&mut self, wait_began: Instant, backoff: Duration) {
        let Some(healed) = self.healed.take() else {
            return;
        };
        if wait_began.duration_since(healed) < ALREADY_RECOVERED
            || wait_began.elapsed() > ALREADY_RECOVERED
        {
            self.recoveries.push(Recovery {
                healed: self.recorder.time_of(healed),
                took_ms: healed.elapsed().as_millis() as u64,
                tcp_backoff_ms: backoff.as_millis() as u64,
            });
        }
    }
}

async fn first_to_print(line: &LogLine, cluster: &Cluster, hosts: usize) -> Result<NodeId> {
    let nodes = line.nodes.nodes(hosts);
    let logs = cluster.logs().filter(|(node, _)| nodes.contains(node));
    let waits = logs.map(async |(node, log)| {
        log.await_line(&line.phrase).await;
        node
    });
    let first = FuturesUnordered::from_iter(waits).next().await;
    first.with_context(|| format!("{} has no log", line.nodes))
}
