//! Replies that a real server will not give on demand, from mocks on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use netsplit::lab::NodeId;
use netsplit::system::{Call, Connection, protocol};
use netsplit::workload::register::Action::{self, Cas, Read as Get, Write as Put};
use netsplit::workload::{Failure, Key, Success, Tier};
use serde_json::json;

const V3: &str = "etcd";
const V2: &str = "etcd-v2";
const CONSUL: &str = "consul";
const HANG_UP: &str = "";

/// Servers that each give their replies in turn, where `{n2}` stands for the second's address.
struct Mocks {
    endpoints: Vec<SocketAddr>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mocks {
    fn new(scripts: &[&[&str]]) -> Mocks {
        let listeners: Vec<_> = scripts
            .iter()
            .map(|_| TcpListener::bind("127.0.0.1:0").unwrap())
            .collect();
        let endpoints: Vec<_> = listeners
            .iter()
            .map(|listener| listener.local_addr().unwrap())
            .collect();
        let requests = Arc::new(Mutex::new(Vec::new()));
        for (listener, script) in listeners.into_iter().zip(scripts) {
            let fill = |reply: &&str| {
                (1..)
                    .zip(&endpoints)
                    .fold(reply.to_string(), |reply, (n, at)| {
                        reply.replace(&format!("{{n{n}}}"), &at.to_string())
                    })
            };
            let (replies, requests): (Vec<_>, _) =
                (script.iter().map(fill).collect(), requests.clone());
            // One more than the script, so that a retry would be seen.
            std::thread::spawn(move || {
                for reply in replies.iter().map(String::as_str).chain([HANG_UP]) {
                    let mut stream = BufReader::new(listener.accept().unwrap().0);
                    let request = read_request(&mut stream);
                    requests.lock().unwrap().push(request);
                    stream.get_mut().write_all(reply.as_bytes()).unwrap();
                }
            });
        }
        Mocks {
            endpoints,
            requests,
        }
    }

    fn execute(
        &self,
        name: &str,
        tier: Tier,
        operation: Action,
    ) -> (Result<Success, Failure>, NodeId) {
        let connection = Connection {
            tier,
            source: None,
            tls: None,
            padding: Default::default(),
            programs: None,
            shared: Default::default(),
        };
        let mut client =
            (protocol(name).unwrap().client)(self.endpoints.clone().into(), connection);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let deadline = tokio::time::Instant::now() + Duration::from_mins(1);
        let mut call = Call {
            node: NodeId::new(0),
            operation: &operation.on(Key::Only),
            deadline,
        };
        (runtime.block_on(client.execute(&mut call)), call.node)
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn read_request(stream: &mut impl BufRead) -> String {
    let head: Vec<_> = stream
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let body = std::io::read_to_string(stream.take(length.unwrap_or(0))).unwrap();
    format!("{} {body}", head[0].trim_end_matches(" HTTP/1.1"))
        .trim()
        .to_owned()
}

fn reply(status: u16, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn redirect(location: &str) -> String {
    reply(307, "").replacen("\r\n", &format!("\r\nlocation: {location}\r\n"), 1)
}

fn outcome(name: &str, operation: Action, replies: &[&str]) -> &'static str {
    let mocks = Mocks::new(&[replies]);
    let (outcome, _) = mocks.execute(name, Tier::Linearizable, operation);
    assert_eq!(mocks.requests().len(), replies.len(), "nothing is retried");
    match outcome {
        Ok(success) if operation == Get && success.value == Some(json!(null)) => "nil",
        Ok(_) => "ok",
        Err(Failure::Mismatch) => "mismatch",
        Err(Failure::Refused(_)) => "fail",
        Err(Failure::Unknown(_)) => "info",
    }
}

#[test]
fn a_server_that_hangs_up_or_garbles_gets_one_request_and_the_outcome_is_info() {
    for protocol in [V3, V2, CONSUL] {
        for broken in [
            HANG_UP,
            "HTTP/1.1 200 OK\r\ncontent-length: 90\r\n\r\n{",
            &reply(200, "{}"),
            &reply(500, "oops"),
        ] {
            assert_eq!(
                outcome(protocol, Put(1), &[broken]),
                "info",
                "{protocol:?} {broken:?}"
            );
        }
    }
}

#[test]
fn a_connection_that_was_never_made_is_a_failure() {
    // Bound but not listening, so that it refuses and nobody else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let mocks = Mocks {
        endpoints: vec![socket.local_addr().unwrap()],
        requests: Arc::default(),
    };
    assert!(matches!(
        mocks.execute(V3, Tier::Stale, Put(1)).0,
        Err(Failure::Refused(_))
    ));
}

#[test]
fn etcd_v3_errors_are_certain_only_where_nothing_was_proposed() {
    for (message, code, expected) in [
        ("etcdserver: no leader", 14, "fail"),
        ("etcdserver: too many requests", 2, "fail"),
        ("raft proposal dropped", 2, "fail"),
        ("etcdserver: key is not provided", 3, "fail"),
        ("etcdserver: request timed out", 14, "info"),
        ("etcdserver: server stopped", 2, "info"),
        ("raft: stopped", 2, "info"),
        ("etcdserver: mvcc: database space exceeded", 8, "info"),
    ] {
        for field in ["error", "message"] {
            let body = json!({field: message, "code": code}).to_string();
            assert_eq!(
                outcome(V3, Cas(Some(1), 2), &[&reply(503, &body)]),
                expected,
                "{body}"
            );
        }
    }
    let bare = reply(200, r#"{"header":{"revision":"9"}}"#);
    assert_eq!(
        (
            outcome(V3, Cas(None, 2), &[&bare]),
            outcome(V3, Get, &[&bare])
        ),
        ("mismatch", "nil")
    );
    assert_eq!(outcome(V3, Get, &[&reply(200, r#"{"error":"x"}"#)]), "info");
}

#[test]
fn a_read_has_the_keys_own_revision_and_keeps_bytes_that_nobody_wrote() {
    let body = r#"{"header":{"revision":"90"},"kvs":[{"mod_revision":"7","value":"MDc="}]}"#;
    let (read, _) = Mocks::new(&[&[&reply(200, body)]]).execute(V3, Tier::Stale, Get);
    assert_eq!(
        read,
        Ok(Success {
            value: Some(json!("07")),
            revision: Some(7)
        })
    );
}

#[test]
fn etcd_v2_error_codes() {
    for (operation, code, expected) in [
        (Get, 100, "nil"),
        (Cas(Some(1), 2), 100, "mismatch"),
        (Cas(Some(1), 2), 101, "mismatch"),
        (Cas(None, 2), 105, "mismatch"),
        (Put(1), 300, "info"),
        (Put(1), 301, "info"),
    ] {
        let body = json!({"errorCode": code, "message": "Raft Internal Error"}).to_string();
        assert_eq!(
            outcome(V2, operation, &[&reply(500, &body)]),
            expected,
            "{code}"
        );
    }
}

#[test]
fn a_redirect_is_followed_and_the_last_hop_decides() {
    let done = reply(200, r#"{"node":{"value":"2","modifiedIndex":5}}"#);
    let mocks = Mocks::new(&[&[&redirect("http://{n2}/v2/keys/k?prevValue=1")], &[&done]]);
    let (outcome, node) = mocks.execute(V2, Tier::Leader, Cas(Some(1), 2));
    assert_eq!((outcome.unwrap().revision, node), (Some(5), NodeId::new(1)));
    assert_eq!(
        mocks.requests(),
        ["PUT /v2/keys/netsplit/0?prevValue=1 value=2"; 2]
    );

    let mocks = Mocks::new(&[&[&redirect("http://{n2}/v2/keys/k")], &[HANG_UP]]);
    assert!(matches!(
        mocks.execute(V2, Tier::Leader, Put(1)).0,
        Err(Failure::Unknown(_))
    ));
}

#[test]
fn redirects_in_a_loop_or_out_of_the_cluster_fail() {
    let looped = Err(Failure::Refused("redirect-loop".into()));
    let pair = Mocks::new(&[&[&redirect("http://{n2}/")], &[&redirect("http://{n1}/")]]);
    assert_eq!(pair.execute(V2, Tier::Leader, Get).0, looped);
    assert_eq!(
        pair.requests(),
        ["GET /v2/keys/netsplit/0?consistent=true"; 2]
    );
    assert_eq!(
        Mocks::new(&[&[&redirect("/v2/keys/k")]])
            .execute(V2, Tier::Leader, Put(1))
            .0,
        looped
    );

    let outsider = Mocks::new(&[&[]]);
    let elsewhere = redirect(&format!("http://{}/", outsider.endpoints[0]));
    assert_eq!(outcome(V2, Put(1), &[&elsewhere]), "fail");
    assert!(outsider.requests().is_empty());
}

#[test]
fn consul_outcomes() {
    let holds_1 = reply(200, r#"[{"Value":"MQ==","ModifyIndex":7}]"#);
    let lost = reply(500, "leadership lost while committing log");
    assert_eq!(
        outcome(CONSUL, Put(1), &[&reply(500, "No cluster leader")]),
        "fail"
    );
    assert_eq!(outcome(CONSUL, Put(1), &[&lost]), "info");
    assert_eq!(outcome(CONSUL, Cas(Some(1), 2), &[HANG_UP]), "fail");
    assert_eq!(outcome(CONSUL, Cas(Some(3), 2), &[&holds_1]), "mismatch");
    assert_eq!(outcome(CONSUL, Cas(Some(1), 2), &[&holds_1, &lost]), "info");
    assert_eq!(
        outcome(
            CONSUL,
            Cas(Some(1), 2),
            &[&holds_1, &reply(409, "index is stale")]
        ),
        "mismatch"
    );
}
