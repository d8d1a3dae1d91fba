//! System files and adapters.

use netsplit::system::SystemFile;

use crate::plans::mutated;
use crate::support::{Place, database};
use crate::{count, etcd};

const ZOOKEEPER: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/examples/zookeeper/zookeeper.toml"
);

const ETCD: &str = r#"name = "my-etcd"
election_timeout_ms = 300

[node]
program = "etcd"
args = ["--config-file={{ data }}/etcd.yml"]

[node.files]
"etcd.yml" = """
name: {{ name }}
election-timeout: {{ election_timeout_ms }}
heartbeat-interval: 30
enable-grpc-gateway: true
listen-client-urls: http://{{ address }}:4001
advertise-client-urls: http://{{ address }}:4001
listen-peer-urls: http://{{ address }}:7001
initial-advertise-peer-urls: http://{{ address }}:7001
initial-cluster: {% for n in nodes %}{{ n.name }}=http://{{ n.address }}:7001{{ "," if not loop.last }}{% endfor %}
"""

[client]
protocol = "etcd"
port = 4001
"#;

#[test]
fn zookeeper_reads_go_stale_unless_they_go_through_the_log() {
    let place = Place::new();
    place.write("p", "sleep 3s\nlet x = follower\npartition x\nsleep 2500ms\nheal\nwait recovery\npartition leader\nwait new-leader");
    let args = format!(
        "run --system '{ZOOKEEPER}' --bin '{}' --nodes 3 --recovery 1m",
        database("zookeeper")
    );
    // A follower serves only until it misses its leader, so both sessions are opened first, and
    // there are rounds to spare.
    place.write("stale", "load off\nrepeat 20\nlet x = follower\nread all\npartition x\nwait write leader\nread x &\nsleep 500ms\nheal\nwait recovery\nend");
    place
        .netsplit(&format!("{args} --reads stale --plan stale --fail-fast"))
        .exits(1)
        .says("not linearizable");
    // Each client's first operation also waits for its adapter to start.
    place
        .netsplit(&format!("{args} --plan p --timeout 10s"))
        .exits(0)
        .says("zookeeper 3.8.0, 3 nodes, linearizable reads");
    place.write("set", "load off\nwrite all\nread all");
    place
        .netsplit(&format!("{args} --workload set --plan set --out set-run"))
        .exits(0);
    let history = place.lines("set-run/history.jsonl");
    assert_eq!(
        history.last().unwrap()["value"].as_array().unwrap().len(),
        3
    );
}

#[test]
fn a_system_file_can_use_a_built_in_protocol_and_replay_must_be_given_it() {
    let place = Place::new();
    place.write(
        "mine.toml",
        format!("\u{feff}{}", ETCD.replace('\n', "\r\n")),
    );
    place.write(
        "p",
        "load off\nlet x = follower\npartition x\nwait write leader\nread x",
    );
    place
        .netsplit(&format!(
            "run --system mine.toml {} --nodes 3 --reads stale --plan p --out run",
            etcd()
        ))
        .exits(1)
        .says("my-etcd");
    place
        .netsplit(&format!("replay run {}", etcd()))
        .exits(254)
        .says("give it with --system");
    place
        .netsplit(&format!("replay run {} --system mine.toml", etcd()))
        .exits(1);
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line() {
    let place = Place::new();
    for (right, wrong, line, cause) in [
        ("program =", "programme =", 5, "unknown field"),
        ("{{ data }}", "{{ dta }}", 6, "a template can name"),
        ("{% endfor %}", "", 9, "syntax error"),
        ("\"etcd.yml\" =", "\"../etcd.yml\" =", 9, "must be up to 64"),
        ("\"my-etcd\"", "my-etcd", 1, "quoted"),
        (
            "protocol = \"etcd\"",
            "protocol = \"zab\"",
            21,
            "the protocols are",
        ),
        ("port = 4001", "port = 70000", 23, "70000"),
        (
            "{{ data }}",
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            6,
            "fuel",
        ),
        ("{{ data }}", "{{ 'x' * 2000000 }}", 6, "at most 1 MiB"),
        (
            "{{ data }}",
            &format!("{{{{ {}1{} }}}}", "(".repeat(20_000), ")".repeat(20_000)),
            6,
            "recursion",
        ),
        ("= 300", &format!("= {}", "[".repeat(100_000)), 2, "recurs"),
    ] {
        place.write("mine.toml", ETCD.replacen(right, wrong, 1));
        place
            .netsplit("run --system mine.toml")
            .exits(254)
            .says(&format!("line {line},"))
            .says(cause);
    }
    place.write(
        "mine.toml",
        ETCD.replace("{{ data }}", "{{ peers[0].name }}"),
    );
    place
        .netsplit(&format!("run --system mine.toml {} --nodes 1", etcd()))
        .exits(254)
        .says("{{ peers[0].name }}");
    place.write(
        "mine.toml",
        "name = 's'\nnode.program = 'true'\nclient.command = ['./absent']",
    );
    place
        .netsplit("run --system mine.toml")
        .exits(254)
        .says("client.command");
    assert!(!place.path("store").exists());
    place.write("mine.toml", "# padding\n".repeat(100_000));
    place
        .netsplit("run --system mine.toml")
        .exits(254)
        .says("at most 256 KiB");
}

#[test]
fn a_mutated_file_is_read_or_refused_with_a_line() {
    let (place, mut accepted) = (Place::new(), 0);
    for seed in 0..300 {
        place.write("mine.toml", mutated(ETCD, seed));
        match SystemFile::read(&place.path("mine.toml")) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(
                format!("{error:#}").contains("line "),
                "seed {seed}: {error:#}"
            ),
        }
    }
    assert!((10..290).contains(&accepted), "{accepted}");
}

const SYSTEM_WITH_ADAPTER: &str = "name = 's'\nnode = { program = 'sleep', args = ['600'] }\nclient.command = ['python3', '{{ here }}/adapter.py']";

/// Runs an adapter that keeps its registers in memory, and does this on the workload's own key.
fn with_adapter(misdeed: &str) -> (Place, crate::support::Ended) {
    let place = Place::new();
    let adapter = format!(
        "import json, sys, time\nstore = {{}}\nfor line in sys.stdin:\n  op = json.loads(line)\n  \
         reply = {{'id': op['id'], 'type': 'ok', 'value': store.get(op['key'])}}\n  \
         if op['f'] == 'write': store[op['key']] = op['value']\n  \
         if op['key'] == 'netsplit/0': {misdeed}\n  print(json.dumps(reply), flush=True)\n"
    );
    place.write("adapter.py", adapter);
    place.write("s.toml", SYSTEM_WITH_ADAPTER);
    place.write("p", "load off\nwrite n1\nread n1");
    let ended = place
        .netsplit("run --system s.toml --nodes 1 --clients 1 --plan p --recovery 3s --out run");
    (place, ended)
}

#[test]
fn an_adapter_that_misbehaves_gives_info_and_never_a_verdict() {
    for (misdeed, cause) in [
        ("time.sleep(600)", "the adapter did not answer"),
        ("sys.exit('out of luck')", "the adapter died"),
        ("print('hello', flush=True)", "printed \"hello\""),
        ("reply['id'] += 5", "request's id"),
        ("reply['type'] = 'fine'", "must be ok, fail or info"),
        ("print('x' * 100000, flush=True)", "over 64 KiB"),
    ] {
        let (place, ended) = with_adapter(misdeed);
        ended.exits(2).says("no write ever succeeded").says(cause);
        let history = place.lines("run/history.jsonl");
        assert_eq!(count(&history, "info", "write"), 1, "{misdeed}");
        // The plan's read, and the final one, which is tried up to three times while time is left.
        let most = if misdeed.contains("sleep") { 2 } else { 4 };
        assert!(
            (2..=most).contains(&count(&history, "fail", "read")),
            "{misdeed}"
        );
        assert_eq!(count(&history, "ok", "read"), 0, "{misdeed}");
        assert_eq!(
            place.read("run/adapter.log").contains("out of luck"),
            misdeed.contains("luck")
        );
    }
    // Were this read of nothing taken for nil, the write would look lost.
    with_adapter("del reply['value']")
        .1
        .exits(2)
        .says("must be an integer or null");
    with_adapter("reply['value'] = None").1.exits(1);
}

#[test]
fn a_server_that_hangs_up_gets_each_change_once_and_the_history_has_it_as_info() {
    let place = Place::new();
    place.write("server.py", include_str!("hangs_up.py"));
    place.write("s.toml", "name = 's'\nnode = { program = 'python3', args = ['{{ here }}/server.py'] }\nclient = { protocol = 'etcd-v2', port = 8080 }");
    place.write("p", "load off\nwrite n1");
    place
        .netsplit("run --system s.toml --nodes 1 --plan p --out run")
        .exits(2);
    assert_eq!(count(&place.lines("run/history.jsonl"), "info", "write"), 1);
    assert_eq!(place.read("run/n1.log").matches("hung up").count(), 1);
}

#[test]
fn the_time_that_adapters_take_to_start_is_not_the_databases() {
    let place = Place::new();
    // Each takes longer than the timeout to start, and logs when it had, and its first timeout.
    let adapter = "import json, sys, time\ntime.sleep(0.4)\nstore = {}\nfor line in sys.stdin:\n  \
        op = json.loads(line)\n  \
        if op['id'] == 1: sys.stderr.write(json.dumps([time.time(), op['timeout_ms']]) + '\\n')\n  \
        if op['f'] == 'write': store[op['key']] = op['value']\n  \
        print(json.dumps({'id': op['id'], 'type': 'ok', 'value': store.get(op['key'])}), flush=True)\n";
    place.write("adapter.py", adapter);
    place.write("s.toml", SYSTEM_WITH_ADAPTER);
    for (route, adapters) in [("sticky", 2), ("random", 4), ("failover", 4)] {
        let options = format!("--nodes 2 --clients 2 --route {route} --mix 1:0:0 --out {route}");
        let run = format!(
            "run --system s.toml {options} --faults none --time 300ms --timeout 300ms --recovery 1m --json"
        );
        let results = place.netsplit(&run).exits(0).json();
        let zero: jiff::Timestamp = results["time_zero"].as_str().unwrap().parse().unwrap();
        let starts = place.lines(&format!("{route}/adapter.log"));
        // netsplit's own probes come first, with one for each node.
        assert!(starts.len() >= adapters + 2, "{route}: {starts:?}");
        for start in &starts[starts.len() - adapters..] {
            assert!(
                start[0].as_f64() < Some(zero.as_duration().as_secs_f64()),
                "{route}: {start}"
            );
            assert!(start[1].as_u64() <= Some(300), "{route}: {start}");
        }
    }
}
