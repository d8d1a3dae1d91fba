//! How a run ends when something is done to it, or goes wrong.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::Uid;

use crate::support::processes::{Running, send};
use crate::support::{Ended, NETSPLIT, Place, database, eventually};
use crate::{count, etcd, nemesis, small_etcd};

/// Returns once the run's history shows a partition, which then stays.
fn in_partition(place: &Place, command: impl FnOnce(&str) -> Command) -> Running {
    place.write("p", "wait write\npartition leader\nsleep 10m");
    let running = Running::start(command(&format!("run {} --plan p --out run", small_etcd())));
    eventually("a partition", || {
        nemesis(&place.lines("run/history.jsonl")).next().map(drop)
    });
    running
}

/// A shell script with mounts and links of its own, as real root if the tests are.
fn apart(place: &Place, script: &str) -> Command {
    let mut command = Command::new("unshare");
    command
        .args((!Uid::effective().is_root()).then_some("--map-root-user"))
        .args(["--mount", "--net", "sh", "-c", script]);
    command
        .env("NETSPLIT", NETSPLIT)
        .current_dir(place.path(""))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Copies in another process: a descriptor open in ours, inherited by some fork, would fail the exec.
fn install(place: &Place, from: &str, to: &str) {
    let installed = Command::new("install")
        .args([place.path(from), place.path(to)])
        .status();
    assert!(installed.unwrap().success());
}

/// A program that says that it is etcd, and then does this.
fn impostor(place: &Place, version: &str, script: &str) -> &'static str {
    let banner = format!("[ \"$1\" = --version ] && echo 'etcd Version: {version}' && exit");
    place.write("text", format!("#!/bin/sh\n{banner}\n{script}\n"));
    install(place, "text", "fake");
    "--bin ./fake"
}

#[test]
fn sigkill_leaves_nothing_even_where_mounts_are_shared_and_the_history_can_be_checked() {
    let place = Place::new();
    fs::create_dir(place.path("tmp")).unwrap();
    let look = "cat /proc/self/mountinfo /etc/hosts; ip -o link; ls -A tmp";
    let script = |args: &str| {
        format!(
            "mount --make-rshared /; ({look}) >before; TMPDIR=$PWD/tmp \"$NETSPLIT\" {args}; ({look}) >after"
        )
    };
    let running = in_partition(&place, |args| apart(&place, &script(args)));
    let processes = running.descendants();
    assert_eq!(running.with_argument("--name=n1").len(), 1);
    send(running.with_argument("--plan")[0], Signal::SIGKILL);
    running.wait();
    let is_alive =
        |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
    eventually("every process gone", || {
        (!processes.iter().any(is_alive)).then_some(())
    });
    assert!(place.read("before").contains(" shared:"));
    assert_eq!(place.read("before"), place.read("after"));
    place
        .netsplit("check run")
        .exits(2)
        .says("never finished")
        .says("no violation in");
}

#[test]
fn ctrl_c_heals_checks_and_reports() {
    let place = Place::new();
    in_partition(&place, |args| place.command(args))
        .end_with(Signal::SIGINT)
        .exits(130)
        .says("interrupted")
        .says("no violation in");
    assert_eq!(count(&place.lines("run/history.jsonl"), "info", "heal"), 1);
    place.netsplit("check run").exits(2).says("interrupted");
}

#[test]
fn a_signal_does_not_hide_a_violation() {
    let place = Place::new();
    place.write(
        "p",
        "load off\nlet x = follower\npartition x\nwait write leader\nread x\nheal\nsleep 10m",
    );
    let running = Running::start(place.command(&format!(
        "run {} --plan p --reads stale --out run",
        small_etcd()
    )));
    eventually("the heal", || {
        (count(&place.lines("run/history.jsonl"), "info", "heal") > 0).then_some(())
    });
    running.end_with(Signal::SIGTERM).exits(1);
}

#[test]
fn a_signal_ends_the_start_and_the_recovery_too() {
    let place = Place::new();
    let running = Running::start(place.command(&format!(
        "run {} --out start",
        impostor(&place, "3.4.0", "exec sleep 601")
    )));
    eventually("the nodes", || {
        (running.with_argument("601").len() == 5).then_some(())
    });
    running.end_with(Signal::SIGHUP).exits(130);

    // The restarted node hangs, so the recovery would wait its ten minutes.
    install(&place, &database("etcd-3.4.23"), "real");
    let once =
        "[ -e started ] && exec sleep 602\ntouch started\nexec \"$(dirname \"$0\")/real\" \"$@\"";
    let bin = impostor(&place, "3.4.0", once);
    place.write("p", "kill n1");
    let args = format!("run {bin} --nodes 1 --election-timeout 100ms --plan p --recovery 10m");
    let running = Running::start(place.command(&args));
    eventually("the restart", || running.with_argument("602").pop());
    running.end_with(Signal::SIGINT).exits(130);
}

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
    let fill = "until [ -s run/history.jsonl ]; do sleep 0.05; done; cat /dev/zero >disk/filler; touch full";
    let script =
        format!("mkdir disk; mount -t tmpfs -o size=200m x disk; ({fill}) & \"$NETSPLIT\" {args}");
    let running = Running::start(apart(&place, &script));
    eventually("a full disk", || place.path("full").exists().then_some(()));
    send(running.with_argument("--name=n1")[0], Signal::SIGKILL);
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
            .says("Its log ends:")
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
