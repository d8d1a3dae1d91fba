//! etcd's v3 JSON gateway: bytes are base64, 64-bit integers are strings, and empty fields are left out.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Bytes;
use hyper::{Method, Response, StatusCode};
use serde::Deserialize;
use tokio::time::Instant;

use super::http::{Body, Http, json, unexpected};
use super::{Call, Failure, Status, Success, excerpt};
use crate::lab::NodeId;
use crate::system::Tier;
use crate::workload::Operation;

/// Errors that etcd gives before it proposes anything. Their codes are shared with uncertain ones.
const NEVER_PROPOSED: [&str; 3] = [
    "etcdserver: no leader",
    "etcdserver: too many requests",
    "raft proposal dropped",
];
const INVALID_ARGUMENT: u32 = 3;

/// `header` is required: without it, an error body would read as an absent key or a false compare.
#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    header: Header<'a>,
    #[serde(default)]
    kvs: Vec<KeyValue<'a>>,
    #[serde(default)]
    succeeded: bool,
    leader: Option<&'a str>,
    #[serde(rename = "raftTerm")]
    term: Option<&'a str>,
}

#[derive(Deserialize)]
struct Header<'a> {
    member_id: Option<&'a str>,
    revision: Option<&'a str>,
}

#[derive(Deserialize)]
struct KeyValue<'a> {
    #[serde(default)]
    value: &'a str,
    mod_revision: &'a str,
}

#[derive(Deserialize)]
struct ErrorBody {
    error: Option<String>,
    message: Option<String>,
    code: Option<u32>,
}

pub(super) async fn execute(
    http: &mut Http,
    prefix: &str,
    call: Call<'_>,
) -> Result<Success, Failure> {
    let key = BASE64_STANDARD.encode(call.key);
    let encode = |value: i64| BASE64_STANDARD.encode(value.to_string());
    let put = |value| format!(r#"{{"key":"{key}","value":"{}"}}"#, encode(value));
    let (method, body) = match call.operation {
        Operation::Read => (
            "range",
            format!(
                r#"{{"key":"{key}","serializable":{}}}"#,
                call.tier == Tier::Stale
            ),
        ),
        Operation::Write(new) => ("put", put(new)),
        Operation::Cas(old, new) => {
            // A compare by value is false on a missing key, so nil is version 0.
            let target = match old {
                Some(old) => format!(r#""target":"VALUE","value":"{}""#, encode(old)),
                None => r#""target":"VERSION","version":"0""#.into(),
            };
            let compare = format!(r#"{{"key":"{key}","result":"EQUAL",{target}}}"#);
            (
                "txn",
                format!(
                    r#"{{"compare":[{compare}],"success":[{{"request_put":{}}}]}}"#,
                    put(new)
                ),
            )
        }
    };
    let path = format!("{prefix}/kv/{method}");
    let response = http
        .send(
            call.node,
            Method::POST,
            &path,
            Body::Json(body),
            call.deadline,
        )
        .await?;
    let reply = reply(&response)?;
    let success = match (call.operation, reply.kvs.first()) {
        (Operation::Read, None) => Some(Success::ABSENT),
        (Operation::Read, Some(entry)) => {
            let stored = BASE64_STANDARD.decode(entry.value).ok();
            stored
                .zip(entry.mod_revision.parse().ok())
                .map(|(stored, revision)| Success::read(&stored, revision))
        }
        (Operation::Cas(..), _) if !reply.succeeded => return Err(Failure::Mismatch),
        // Right after a change, the store's revision is the key's own.
        _ => reply
            .header
            .revision
            .and_then(|revision| revision.parse().ok())
            .map(Success::written),
    };
    success.ok_or_else(|| unexpected(&response))
}

pub(super) async fn status(
    http: &mut Http,
    prefix: &str,
    node: NodeId,
    deadline: Instant,
) -> Result<Status, Failure> {
    let path = format!("{prefix}/maintenance/status");
    let response = http
        .send(node, Method::POST, &path, Body::Json("{}".into()), deadline)
        .await?;
    let reply = reply(&response)?;
    Ok(Status {
        id: reply
            .header
            .member_id
            .ok_or_else(|| unexpected(&response))?
            .into(),
        leader: reply.leader.filter(|id| *id != "0").map(String::from),
        term: reply.term.and_then(|term| term.parse().ok()),
    })
}

fn reply(response: &Response<Bytes>) -> Result<Reply<'_>, Failure> {
    if response.status() == StatusCode::OK {
        return json(response);
    }
    let ErrorBody {
        error,
        message,
        code,
    } = json(response)?;
    let text = message.or(error).ok_or_else(|| unexpected(response))?;
    let is_certain =
        code == Some(INVALID_ARGUMENT) || NEVER_PROPOSED.iter().any(|cause| text.ends_with(cause));
    let text = excerpt(text.as_bytes());
    Err(if is_certain {
        Failure::Refused(text)
    } else {
        Failure::Unknown(text)
    })
}
