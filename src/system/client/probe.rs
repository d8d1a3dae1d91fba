//! The `[ready]` and `[leader]` questions of a system file.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

use super::Failure;
use super::http::Http;
use crate::lab::NodeId;
use crate::system::file::Probe;

const MAX_REPLY_BYTES: u64 = 64 << 10;

/// Whether the expected text comes before the node hangs up.
pub(super) async fn ask(
    http: &Http,
    node: NodeId,
    probe: &Probe,
    deadline: Instant,
) -> Result<bool, Failure> {
    let mut stream = http
        .connect((node.address(), probe.port.get()).into(), deadline)
        .await?;
    let exchange = async {
        stream.write_all(probe.send.as_bytes()).await?;
        let (mut stream, mut reply) = (stream.take(MAX_REPLY_BYTES), Vec::new());
        while !String::from_utf8_lossy(&reply).contains(&probe.expect) {
            if stream.read_buf(&mut reply).await? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    };
    let answer: std::io::Result<_> = timeout_at(deadline, exchange)
        .await
        .unwrap_or_else(|late| Err(late.into()));
    answer.map_err(|error| Failure::Refused(error.to_string()))
}
