//! How a run ends when something goes wrong.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;
use nix::unistd::Uid;

use crate::scenes::{apart, impostor, in_partition, install};
use crate::support::processes::{Running, send};
use crate::support::{Ended, Place, eventually};
use crate::{etcd, small_etcd};

#[test]
fn databases_are_never_root_and_the_folder_is_the_sudo_users() {
    let place = Place::new();
    let user = if Uid::effective().is_root() {
        4242
    } else {
        Uid::effective().as_raw()
    };
    let running = in_partition(&place, |args| {
        let mut command = place.command(args);
        command.env("SUDO_UID", "4242").env("SUDO_GID", "4242");
        command
    });
    let status = fs::read_to_string(format!(
        "/proc/{}/status",
        running.with_argument("--name=n2")[0]
    ))
    .unwrap();
    assert!(
        status.contains(&format!("Uid:\t{user}\t{user}\t{user}"))
            && status.contains("CapEff:\t0000000000000000"),
        "{status}"
    );
    running.end_with(Signal::SIGINT).exits(130);
    let files = fs::read_dir(place.path("run"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in files.chain([place.path("run")]) {
        assert_eq!(path.metadata().unwrap().uid(), user, "{path:?}");
    }
}

#[test]
fn a_node_that_dies_unasked_is_a_finding() {
    let place = Place::new();
    let running = in_partition(&place, |args| place.command(args));
    send(running.with_argument("--name=n2")[0], Signal::SIGKILL);
    running
        .wait()
        .exits(1)
        .says("n2 died unasked (signal: 9")
        .says("Its log ends:");
    place.netsplit("check run").exits(1).says("n2 died unasked");
}

#[test]
fn a_node_that_dies_of_a_full_disk_is_the_machines_failure() {
    let place = Place::new();
    place.write("p", "sleep 10m");
    let args = format!(
        "run {} --nodes 1 --election-timeout 100ms --data-dir disk --plan p --out run",
        etcd()
    );
    let fill = "until [ -e stopped ]; do sleep 0.05; done; cat /dev/zero >disk/filler; touch full";
    let script =
        format!("mkdir disk; mount -t tmpfs -o size=200m x disk; ({fill}) & \"$NETSPLIT\" {args}");
    let running = Running::start(apart(&place, &script));
    eventually("the load", || place.lines("run/history.jsonl").pop());
    // Stopped, so that it cannot meet the full disk itself, and its log gives no hint.
    let node = running.with_argument("--name=n1")[0];
    send(node, Signal::SIGSTOP);
    place.write("stopped", "");
    eventually("a full disk", || place.path("full").exists().then_some(()));
    send(node, Signal::SIGKILL);
    running.wait().exits(255).says("n1 died").says("full");
}

#[test]
fn a_full_disk_under_the_history_ends_the_run_as_a_failure() {
    let place = Place::new();
    let args = format!(
        "run {} --nodes 1 --election-timeout 100ms --rate max --time 10m --out disk/run",
        etcd()
    );
    let script = format!(
        "mkdir disk; mount -t tmpfs -o size=128k x disk; \"$NETSPLIT\" {args}; echo \"run $?\"; \"$NETSPLIT\" check disk/run"
    );
    Ended::from(apart(&place, &script).output().unwrap())
        .exits(2)
        .says("run 255")
        .says("No space left on device");
}

#[test]
fn a_node_that_will_not_start_ends_the_run_with_its_log() {
    let place = Place::new();
    let ended = place.netsplit(&format!(
        "run {} --nodes 1 --start-timeout 1h --json -- --max-wals=many",
        etcd()
    ));
    assert_eq!(
        ended
            .exits(255)
            .says("n1 would not start")
            .says("for flag -max-wals")
            .json()["verdict"],
        "unknown"
    );
    place.netsplit("check store/latest").exits(255);
}

#[test]
fn an_early_etcd_that_crash_loops_is_called_that() {
    let place = Place::new();
    let bin = impostor(&place, "0.4.1", "echo 'panic: no luck'; exit 2");
    place
        .netsplit(&format!("run --system etcd-v2 {bin}"))
        .exits(255)
        .says("n1 crash-loops at start")
        .says("panic: no luck");
    place
        .netsplit(&format!("run --system etcd-v2 {bin} --reads linearizable"))
        .exits(254)
        .says("it has leader and stale");
    place
        .netsplit(&format!("run {bin}"))
        .exits(254)
        .says("use --system etcd-v2");
}

#[test]
fn a_program_that_is_not_etcd_hangs_or_floods_is_named() {
    let place = Place::new();
    place
        .netsplit("run --bin /bin/ls")
        .exits(254)
        .says("this is not etcd");
    place
        .netsplit("run --bin ./missing")
        .exits(254)
        .says("not an executable file");
    place.write("text", "#!/bin/sh\nexec sleep 600\n");
    install(&place, "text", "silent");
    place
        .netsplit("run --bin ./silent")
        .exits(254)
        .says("--version` printed nothing");
    let bin = impostor(
        &place,
        "3.4.0",
        "head -c 20000000 /dev/zero | tr '\\0' x; echo; echo last words; exec sleep 600",
    );
    let running =
        Running::start(place.command(&format!("run {bin} --nodes 1 --start-timeout 3s --out run")));
    running
        .wait()
        .exits(255)
        .says("not ready within 3s: n1 does not answer");
    assert!(place.path("run/n1.log").metadata().unwrap().len() < 17 << 20);
}

#[test]
fn a_folder_is_never_overwritten() {
    let place = Place::new();
    let args = format!(
        "run {} --nodes 1 --election-timeout 100ms --mix 1:0:0 --time 100ms --out 'a run/with spaces'",
        etcd()
    );
    place.netsplit(&args).exits(0);
    let history = place.read("a run/with spaces/history.jsonl");
    place.netsplit(&args).exits(254).says("never overwrites");
    assert_eq!(history, place.read("a run/with spaces/history.jsonl"));

    fs::create_dir(place.path("locked")).unwrap();
    let script = format!(
        "mount -t tmpfs -o ro x locked; \"$NETSPLIT\" run {} --out locked",
        etcd()
    );
    Ended::from(apart(&place, &script).output().unwrap())
        .exits(254)
        .says("Read-only file system");
}

#[test]
fn a_closed_pipe_changes_no_verdict() {
    let place = Place::new();
    let mut command = place.command(&format!(
        "run {} --nodes 2 --election-timeout 200ms --mix 1:0:0 --faults none --time 400ms --out run",
        etcd()
    ));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ended = Ended::from(command.stdout(writer).output().unwrap()).exits(0);
    assert_eq!(ended.stderr, "");
    place.netsplit("check run").exits(0);
}

#[test]
fn too_few_descriptors_is_a_clear_failure() {
    let place = Place::new();
    let script = format!(
        "ulimit -n 128; \"$NETSPLIT\" run {} --clients 500 --time 1s",
        small_etcd()
    );
    Ended::from(apart(&place, &script).output().unwrap())
        .exits(255)
        .says("ulimit -n");
}

#[test]
fn doctor_says_what_is_missing() {
    let place = Place::new();
    place
        .netsplit(&format!("doctor {}", etcd()))
        .exits(0)
        .says("etcd 3.4.23");
    let ended = place
        .command("doctor")
        .env("PATH", "/nonexistent")
        .output()
        .unwrap();
    Ended::from(ended).exits(255).says("MISSING").says("--bin");
}

#[test]
fn a_failure_to_print_hides_no_violation() {
    let place = Place::new();
    for (seen, code) in [(1, 255), (2, 1)] {
        let log = format!(
            "0 :invoke :write 1\n0 :ok :write 1\n0 :invoke :read nil\n0 :ok :read {seen}\n"
        );
        place.write("log", log);
        for args in ["check log", "report log --out -"] {
            let full = fs::File::create("/dev/full").unwrap();
            Ended::from(place.command(args).stdout(full).output().unwrap())
                .exits(code)
                .says("No space left");
        }
    }
}
