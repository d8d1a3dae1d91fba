//! Consul's KV store. Changes go through `/v1/txn`, since a plain PUT returns no index.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Bytes;
use hyper::{Method, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::http::{Body, Http, json, unexpected};
use super::{Call, Failure, Status, Success};
use crate::lab::NodeId;
use crate::system::Tier;
use crate::workload::Operation;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    value: Option<String>,
    modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Committed {
    results: [Changed; 1],
}

#[derive(Deserialize)]
struct Changed {
    #[serde(rename = "KV")]
    entry: Entry,
}

pub(super) async fn execute(http: &mut Http, call: Call<'_>) -> Result<Success, Failure> {
    match call.operation {
        Operation::Read => read(http, call).await,
        Operation::Write(new) => change(http, call, new, None).await,
        Operation::Cas(old, new) => {
            // Consul compares indexes, not values. If this read is stale, the index will not match.
            let seen = read(
                http,
                Call {
                    tier: Tier::Leader,
                    ..call
                },
            )
            .await
            .map_err(Failure::harmless)?;
            if seen.value != json!(old) {
                return Err(Failure::Mismatch);
            }
            change(http, call, new, seen.revision).await
        }
    }
}

async fn read(http: &mut Http, call: Call<'_>) -> Result<Success, Failure> {
    let query = match call.tier {
        Tier::Linearizable => "?consistent",
        Tier::Leader => "",
        Tier::Stale => "?stale",
    };
    let response = http
        .get(
            call.node,
            &format!("/v1/kv/{}{query}", call.key),
            call.deadline,
        )
        .await?;
    match response.status() {
        // Only the KV store's own 404 has an index.
        StatusCode::NOT_FOUND if response.headers().contains_key("x-consul-index") => {
            Ok(Success::ABSENT)
        }
        StatusCode::OK => {
            let [entry]: [Entry; 1] = json(&response)?;
            let stored = BASE64_STANDARD
                .decode(entry.value.unwrap_or_default())
                .map_err(|_| unexpected(&response))?;
            Ok(Success::read(&stored, entry.modify_index))
        }
        _ => Err(failure(&response)),
    }
}

async fn change(
    http: &mut Http,
    call: Call<'_>,
    new: i64,
    if_index: Option<u64>,
) -> Result<Success, Failure> {
    let verb = if if_index.is_some() { "cas" } else { "set" };
    let value = BASE64_STANDARD.encode(new.to_string());
    let body = json!([{"KV": {"Verb": verb, "Key": call.key, "Value": value, "Index": if_index.unwrap_or(0)}}]);
    let response = http
        .send(
            call.node,
            Method::PUT,
            "/v1/txn",
            Body::Json(body.to_string()),
            call.deadline,
        )
        .await?;
    match response.status() {
        StatusCode::OK => {
            let Committed { results: [changed] } = json(&response)?;
            Ok(Success::written(changed.entry.modify_index))
        }
        StatusCode::CONFLICT if says(&response, "index is stale") => Err(Failure::Mismatch),
        _ => Err(failure(&response)),
    }
}

fn failure(response: &Response<Bytes>) -> Failure {
    let failure = unexpected(response);
    if says(response, "No cluster leader") {
        failure.harmless()
    } else {
        failure
    }
}

fn says(response: &Response<Bytes>, text: &str) -> bool {
    String::from_utf8_lossy(response.body()).contains(text)
}

pub(super) async fn status(
    http: &mut Http,
    node: NodeId,
    deadline: Instant,
) -> Result<Status, Failure> {
    let id = http.endpoint(node).ip().to_string();
    let address: String = json(&http.get(node, "/v1/status/leader", deadline).await?)?;
    let leader = address.rsplit_once(':').map(|(ip, _port)| ip.to_owned());
    // The term comes in a large reply, and only a claimant's is needed.
    let mut term = None;
    if leader.as_ref() == Some(&id) {
        let agent: Value = json(&http.get(node, "/v1/agent/self", deadline).await?)?;
        term = agent["Stats"]["raft"]["term"]
            .as_str()
            .and_then(|term| term.parse().ok());
    }
    Ok(Status { id, leader, term })
}
