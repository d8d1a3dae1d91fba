//! Polling until every node serves and agrees. These probes use keys of their own and are not recorded.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::observer::{Observer, Views};
use crate::lab::NodeId;
use crate::system::Client;
use crate::workload::Operation;

const INTERVAL: Duration = Duration::from_millis(10);
const FIRST_TIMEOUT: Duration = Duration::from_millis(250);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) struct Readiness {
    probes: Vec<Probe>,
    round: i64,
}

struct Probe {
    node: NodeId,
    client: Client,
    obstacle: Option<String>,
}

impl Readiness {
    /// `clients` has one client for each node, which reads at the weakest tier.
    pub(super) fn new(clients: Vec<Client>) -> Readiness {
        let probes = (0..)
            .map(NodeId::new)
            .zip(clients)
            .map(|(node, client)| Probe {
                node,
                client,
                obstacle: None,
            });
        Readiness {
            probes: probes.collect(),
            round: 0,
        }
    }

    /// Returns when all nodes name one leader, and each has taken a write and shown it back.
    pub(super) async fn settle(&mut self, observer: Option<&Observer>) {
        let agreement = || async {
            if let Some(observer) = observer {
                observer.until(Views::unanimous).await;
            }
        };
        self.round += 1;
        self.probes
            .iter_mut()
            .for_each(|probe| probe.obstacle = None);
        agreement().await;
        join_all(self.probes.iter_mut().map(|probe| probe.run(self.round))).await;
        agreement().await;
    }

    /// A node that kept the last `settle` from returning, and how.
    pub(super) fn holdout(&self, observer: Option<&Observer>) -> (NodeId, String) {
        let probed = self
            .probes
            .iter()
            .find_map(|probe| Some((probe.node, probe.obstacle.clone()?)));
        let observed = || observer?.holdout();
        probed
            .or_else(observed)
            .unwrap_or((NodeId::new(0), "was a moment too late".into()))
    }
}

impl Probe {
    async fn run(&mut self, token: i64) {
        let (key, mut timeout) = (format!("netsplit/ready-{}", self.node), FIRST_TIMEOUT);
        let mut operation = Operation::Write(token);
        self.obstacle = Some("does not answer".into());
        loop {
            let deadline = Instant::now() + timeout;
            let outcome = match self.client.ready(self.node, deadline).await {
                Ok(()) => {
                    self.client
                        .execute(&mut self.node.clone(), &key, operation, deadline)
                        .await
                }
                Err(failure) => Err(failure),
            };
            self.obstacle = Some(match outcome {
                Ok(_) if operation != Operation::Read => {
                    operation = Operation::Read;
                    continue;
                }
                Ok(read) if read.value == token => break,
                Ok(_) => "does not show a write that it acknowledged".into(),
                Err(failure) => {
                    format!("cannot {}: {failure}", operation.function().name())
                }
            });
            if Instant::now() >= deadline {
                timeout = LONGEST_TIMEOUT.min(timeout * 3 / 2);
            }
            sleep(INTERVAL).await;
        }
        self.obstacle = None;
    }
}
