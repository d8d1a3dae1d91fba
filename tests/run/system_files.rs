//! A system file's processes, hooks, questions, steps, settings, members and client hosts.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use itertools::Itertools;
use serde_json::json;

use crate::support::Place;
use crate::{etcd, nemesis};

const ETCD: &str = r#"name = "my-etcd"
election_timeout_ms = 300

[settings]
snapshots = [1000, 77]

[node]
program = "etcd"
args = [
  "--name={{ name }}",
  "--election-timeout={{ election_timeout_ms }}",
  "--heartbeat-interval=30",
  "--snapshot-count={{ settings.snapshots }}",
  "--strict-reconfig-check=false",
  "--listen-client-urls=http://{{ address }}:2379",
  "--advertise-client-urls=http://{{ address }}:2379",
  "--listen-peer-urls=http://{{ address }}:2380",
  "--initial-advertise-peer-urls=http://{{ address }}:2380",
  "--initial-cluster={% for n in members %}{{ n.name }}=http://{{ n.address }}:2380{{ ',' if not loop.last }}{% endfor %}",
  "--initial-cluster-state={{ 'existing' if joining else 'new' }}",
]

[processes.ticker]
command = ["sh", "-c", "echo started; exec sleep 600"]

[ready]
port = 2379
http = "/health"
path = "health"
expect = "true"

[setup]
command = ["{{ program }}ctl", "--endpoints={{ address }}:2379", "put", "schema", "ready"]

[version]
port = 2379
http = "/version"
path = "$.etcdserver"

[steps.inspect]
command = ["sh", "-c", "$0 --endpoints={{ address }}:2379 get schema | grep ready", "{{ program }}ctl"]

[members]
list = ["sh", "-ec", """
ctl="$0 --endpoints={{ address }}:2379"
$ctl get schema >/dev/null
$ctl member list | sed 's/true$/learner/'""", "{{ program }}ctl"]
remove = ["sh", "-ec", """
ctl="$0 --endpoints={{ address }}:2379"
$ctl member remove $($ctl member list | grep -F {{ member.address }}: | cut -d, -f1)""", "{{ program }}ctl"]
add = ["{{ program }}ctl", "--endpoints={{ address }}:2379", "member", "add", "{{ member.name }}", "--peer-urls=http://{{ member.address }}:2380"]

[client]
protocol = "etcd"
port = 2379
"#;

/// Every node serves its folder over HTTP, and says there that n1 leads.
const WEB: &str = r#"name = "web"

[node]
program = "python3"
args = ["-m", "http.server", "8080"]
files.status = '{"raft": {"leader": "{{ nodes[0].address }}:7000", "term": "4"}}'

[leader]
port = 8080
http = "/status"
path = "raft.leader"
term = "raft.term"

[version]
adapter = true

[client]
command = ["python3", "{{ here }}/adapter.py"]
host_per_node = true
"#;

/// Reaches n1 for every operation, whichever node it was started for.
const FOLLOWER: &str = "import json, socket, sys
store = {}
for line in sys.stdin:
    op = json.loads(line)
    try:
        socket.create_connection(('n1', 8080), 2).close()
        if op['f'] == 'write': store[op['key']] = op['value']
        value = 'web 2.5' if op['f'] == 'version' else store.get(op['key'])
        reply = {'type': 'ok', 'value': value, 'node': '10.77.0.1:8080'}
    except OSError as error:
        reply = {'type': 'fail', 'error': str(error)}
    print(json.dumps({'id': op['id'], **reply}), flush=True)
";

#[test]
fn every_part_of_a_sound_file_is_tried() {
    let place = Place::new();
    // The scripts of several lines would fail if they got these line ends.
    place.write("mine.toml", ETCD.replace('\n', "\r\n"));
    place
        .netsplit(&format!("try mine.toml {} --recovery 1m", etcd()))
        .exits(0)
        .says("the version is 3.4.23")
        .says("the set workload's change is read back")
        .says("after `step inspect n1`")
        .says("after `member remove n3` and `rejoin`");
}

#[test]
fn one_process_of_a_node_is_stopped_and_the_files_steps_and_settings_are_used() {
    let place = Place::new();
    place.write("mine.toml", ETCD);
    place.write(
        "p",
        "set tune snapshots:77\nwait write\npause n1 --process ticker\nwait write n1\nstep inspect n1\n\
         kill n1 --process server\nrestart n1 --process ticker\nrestart\nkill n1\nrestart\nwait recovery\nread n1",
    );
    let run = format!(
        "run --system mine.toml {} --nodes 1 --rate 20 --mix 1:1:0 --recovery 1m",
        etcd()
    );
    let results = place
        .netsplit(&format!("{run} --plan p --out run --json"))
        .exits(0)
        .json();
    assert_eq!(results["run"]["binary"]["version"], "3.4.23");
    let history = place.lines("run/history.jsonl");
    let ticker = "pause n1 --process ticker";
    assert_eq!(
        nemesis(&history)
            .map(|note| note["value"]["active"].clone())
            .collect_vec(),
        [
            json!([ticker]),
            json!([ticker, "step inspect n1"]),
            json!([ticker]),
            json!(["kill n1 --process server", ticker]),
            json!([ticker]),
            json!(["kill n1"]),
            json!([]),
        ]
    );
    assert!(place.read("run/n1.log").contains("count = 77"));
    assert_eq!(
        place.read("run/n1-ticker.log").matches("started").count(),
        2
    );

    for (plan, cause) in [
        ("kill n1 --process tocker", "each node has ticker, server"),
        ("resume --process tocker", "each node has ticker, server"),
        ("step reboot n1", "the system file has inspect"),
        (
            "set tune snapshots:5\nsleep 1s",
            "only these values of snapshots: 1000, 77",
        ),
        (
            "set tune snapshots=77\nsleep 1s",
            "write `set tune NAME:VALUE`",
        ),
        ("set tune other:1\nsleep 1s", "no setting \"other\""),
    ] {
        place.write("p", plan);
        place
            .netsplit(&format!("{run} --plan p"))
            .exits(254)
            .says(cause);
    }
}

#[test]
fn a_part_that_does_not_work_is_named_with_its_line() {
    let place = Place::new();
    let start =
        "name = 's'\nnode = { program = 'sleep', args = ['600'] }\nclient.command = ['true']\n";
    for (rest, line, cause) in [
        (
            "[ready]\ncommand = ['false']",
            "line 4, ready",
            "was not ready within",
        ),
        ("\n[setup]\ncommand = ['false']", "line 5, setup", "set up"),
        (
            "[leader]\nport = 1\nhttp = '/'",
            "line 4, leader",
            "does not answer",
        ),
        ("", "line 3, client", "was not ready within"),
        (
            "[steps.x]\ncommand = ['./absent']",
            "line 4, steps.x",
            "not an executable",
        ),
        (
            "[ready]\nport = 1\ncommand = ['true']",
            "line 4,",
            "ask in one way",
        ),
        (
            "[steps.leader]\ncommand = ['true']",
            "line 4,",
            "a role such as",
        ),
        (
            "[app]\nname = 'w'\ncommand = ['true']",
            "line 4, app",
            "nothing would judge",
        ),
    ] {
        place.write("s.toml", format!("{start}{rest}"));
        let tried = place.netsplit("try s.toml --nodes 1 --start-timeout 300ms");
        tried.exits(254).says(line).says(cause);
    }
    place.write(
        "s.toml",
        format!("{start}[processes.helper]\ncommand = ['false']"),
    );
    let tried = place.netsplit("try s.toml --nodes 1");
    tried
        .exits(254)
        .says("line 4, processes.helper")
        .says("its helper, exit status: 1");
}

#[test]
fn clients_follow_the_primary_from_their_own_side_of_a_partition() {
    let place = Place::new();
    place.write("web.toml", WEB);
    place.write("adapter.py", FOLLOWER);
    place.write(
        "p",
        "load off\npartition leader\nread n1\nread n2\npartition n1,c2\nread n1\nread n2",
    );
    let ended = place
        .netsplit("run --system web.toml --nodes 2 --clients 2 --plan p --recovery 1m --out run");
    ended
        .exits(2)
        .says("web 2.5, 2 nodes")
        .says("nothing was written");
    let history = place.lines("run/history.jsonl");
    assert_eq!(history[0]["value"]["step"], "partition n1,n3");
    let reads = history
        .iter()
        .filter(|event| event["f"] == "read" && event["type"] != "invoke");
    let reads = reads.map(|event| format!("{} {}", event["type"], event["node"]).replace('"', ""));
    assert_eq!(
        reads.take(4).collect_vec(),
        ["ok n1", "fail n2", "fail n1", "ok n1"]
    );
    let beliefs = place.lines("run/leaders.jsonl");
    assert_eq!(
        (&beliefs[0]["term"], &beliefs[1]["leader"]),
        (&json!(4), &json!("n1"))
    );
}

#[test]
fn no_adapter_starts_on_a_killed_host() {
    let place = Place::new();
    place.write("web.toml", WEB);
    place.write("adapter.py", FOLLOWER);
    place.write(
        "t.sh",
        "for step in 'kill c1' 'read n1' restart 'read n1'; do netsplit do $step; done",
    );
    place
        .netsplit("lab --system web.toml --nodes 1 --recovery 1m -- sh t.sh")
        .exits(0)
        .says("n1 fail the adapter's host is stopped")
        .says("n1 ok");
}

#[test]
fn resuming_a_companion_leaves_the_clock_of_a_frozen_server_standing() {
    let place = Place::new();
    // It prints its monotonic time whenever the script writes to the pipe.
    let teller = "import sys, time\nwhile True:\n    open(sys.argv[1]).read()\n    \
                  with open(sys.argv[2], 'w') as out: print(time.monotonic(), file=out)";
    place.write("teller.py", teller);
    let command = r#"["python3", "{{ here }}/teller.py", "{{ here }}/ask", "{{ here }}/tell"]"#;
    place.write(
        "web.toml",
        format!("{WEB}[processes.teller]\ncommand = {command}"),
    );
    place.write("adapter.py", FOLLOWER);
    place.write(
        "t.sh",
        r#"set -ex
        now() { echo >ask; cat tell; }
        now
        netsplit do freeze n1
        netsplit do resume n1 --process teller
        [ "$(now)" = "$(now)" ]
        netsplit do kill n1 --process teller
        netsplit do restart
        [ "$(now)" = "$(now)" ]
        netsplit do resume n1 --process server
        [ "$(now)" != "$(now)" ]
        netsplit do freeze n1
        netsplit do kill n1 --process server
        netsplit do resume
        [ "$(now)" != "$(now)" ]"#,
    );
    for pipe in ["ask", "tell"] {
        nix::unistd::mkfifo(&place.path(pipe), nix::sys::stat::Mode::S_IRWXU).unwrap();
        // The nodes run as another user.
        set_permissions(place.path(pipe), Permissions::from_mode(0o666)).unwrap();
    }
    place
        .netsplit("lab --system web.toml --nodes 1 --recovery 1m -- sh t.sh")
        .exits(0);
}

#[test]
fn a_built_in_client_that_reaches_no_node_is_blamed_on_its_own_section() {
    let place = Place::new();
    place.write("s.toml", "name = 's'\n[node]\nprogram = 'sleep'\nargs = ['1h']\n[client]\nprotocol = 'etcd'\nport = 2378");
    place
        .netsplit("try s.toml --nodes 1 --start-timeout 1s")
        .says("line 5, client");
}
