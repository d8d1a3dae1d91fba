//! etcd's v2 API. Only 0.x redirects to the leader; later members forward.

use hyper::body::Bytes;
use hyper::header::LOCATION;
use hyper::{Method, Response, StatusCode, Uri};
use serde::Deserialize;
use tokio::time::Instant;

use super::http::{Body, Http, json, unexpected};
use super::{Call, Failure, Status, Success, excerpt};
use crate::lab::NodeId;
use crate::system::Tier;
use crate::workload::Operation;

const KEY_NOT_FOUND: u32 = 100;
const COMPARE_FAILED: u32 = 101;
const KEY_EXISTS: u32 = 105;

#[derive(Deserialize)]
struct Reply {
    node: Entry,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(default)]
    value: String,
    modified_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ErrorBody {
    error_code: u32,
    #[serde(default)]
    message: String,
}

/// Follows redirects, which are not retries: a node that redirects has done nothing.
pub(super) async fn execute(
    http: &mut Http,
    call: Call<'_>,
    node: &mut NodeId,
) -> Result<Success, Failure> {
    let query = match (call.operation, call.tier) {
        (Operation::Read, Tier::Linearizable) => "?quorum=true".into(),
        (Operation::Read, Tier::Leader) => "?consistent=true".into(),
        (Operation::Read, Tier::Stale) | (Operation::Write(_), _) => String::new(),
        (Operation::Cas(Some(old), _), _) => format!("?prevValue={old}"),
        (Operation::Cas(None, _), _) => "?prevExist=false".into(),
    };
    let path = format!("/v2/keys/{}{query}", call.key);
    let mut asked = Vec::new();
    loop {
        let (method, body) = match call.operation.written() {
            Some(new) => (Method::PUT, Body::Form(format!("value={new}"))),
            None => (Method::GET, Body::Empty),
        };
        let response = http.send(*node, method, &path, body, call.deadline).await?;
        if response.status() != StatusCode::TEMPORARY_REDIRECT {
            return outcome(call.operation, &response);
        }
        asked.push(*node);
        let next = redirect(http, *node, &response)?;
        if asked.contains(&next) {
            return Err(Failure::Refused("redirect-loop".into()));
        }
        *node = next;
    }
}

/// The node that a 307 points to. A relative location points back at the one that gave it.
fn redirect(http: &Http, from: NodeId, response: &Response<Bytes>) -> Result<NodeId, Failure> {
    let location = response
        .headers()
        .get(LOCATION)
        .map_or(&[][..], |location| location.as_bytes());
    let target = Uri::try_from(location)
        .ok()
        .and_then(|uri| match uri.authority() {
            Some(authority) => http.node_at(authority.as_str()),
            None => Some(from),
        });
    target.ok_or_else(|| {
        Failure::Refused(format!(
            "redirect out of the cluster, to \"{}\"",
            excerpt(location)
        ))
    })
}

fn outcome(operation: Operation, response: &Response<Bytes>) -> Result<Success, Failure> {
    if response.status().is_success() {
        let Reply { node: entry } = json(response)?;
        return Ok(match operation {
            Operation::Read => Success::read(entry.value.as_bytes(), entry.modified_index),
            _ => Success::written(entry.modified_index),
        });
    }
    let ErrorBody {
        error_code,
        message,
    } = json(response)?;
    let text = format!("{} ({error_code})", excerpt(message.as_bytes()));
    match (operation, error_code) {
        (Operation::Read, KEY_NOT_FOUND) => Ok(Success::ABSENT),
        (Operation::Cas(..), KEY_NOT_FOUND | COMPARE_FAILED | KEY_EXISTS) => Err(Failure::Mismatch),
        (_, KEY_NOT_FOUND | COMPARE_FAILED | KEY_EXISTS) => Err(Failure::Refused(text)),
        _ => Err(Failure::Unknown(text)),
    }
}

pub(super) async fn status(
    http: &mut Http,
    node: NodeId,
    deadline: Instant,
) -> Result<Status, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Stats {
        id: String,
        state: String,
        leader_info: LeaderInfo,
    }
    #[derive(Deserialize)]
    struct LeaderInfo {
        leader: String,
    }
    let Stats {
        id,
        state,
        leader_info,
    } = json(&http.get(node, "/v2/stats/self", deadline).await?)?;
    // `leaderInfo` names the last leader that it heard from, even while it stands for election.
    let leader = match state.as_str() {
        "StateLeader" => Some(id.clone()),
        "StateFollower" => {
            Some(leader_info.leader).filter(|leader| !leader.is_empty() && *leader != id)
        }
        _ => None,
    };
    Ok(Status {
        id,
        leader,
        term: term(http, node, deadline).await?,
    })
}

pub(super) async fn early_status(
    http: &mut Http,
    node: NodeId,
    deadline: Instant,
) -> Result<Status, Failure> {
    // The reply is the leader's peer URL, whose host is the name that we gave it.
    let response = http.get(node, "/v2/leader", deadline).await?;
    let url = Uri::try_from(&response.body()[..])
        .ok()
        .filter(|_| response.status().is_success());
    let leader = url.and_then(|url| url.host().map(String::from));
    Ok(Status {
        id: node.to_string(),
        leader,
        term: term(http, node, deadline).await?,
    })
}

async fn term(http: &mut Http, node: NodeId, deadline: Instant) -> Result<Option<u64>, Failure> {
    let response = http.get(node, "/v2/keys/", deadline).await?;
    if !response.status().is_success() {
        return Err(unexpected(&response));
    }
    Ok(response
        .headers()
        .get("x-raft-term")
        .and_then(|term| term.to_str().ok()?.parse().ok()))
}
