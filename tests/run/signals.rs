//! A signal in each phase of a run.

use std::fs::{self, File};

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;

use crate::scenes::{apart, etcd_after, impostor, in_partition};
use crate::support::processes::{Running, send, state};
use crate::support::{Place, eventually};
use crate::{count, small_etcd};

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
    let bin = etcd_after(&place, "[ -e started ] && exec sleep 602\ntouch started");
    place.write("p", "kill n1");
    let args = format!("run {bin} --nodes 1 --election-timeout 100ms --plan p --recovery 10m");
    let running = Running::start(place.command(&args));
    eventually("the restart", || running.with_argument("602").pop());
    running.end_with(Signal::SIGINT).exits(130);
}

/// Stops the run in its last phase, until the returned pipe is read.
fn hold_report(place: &Place) -> &'static str {
    let pipe = "run/report.html.partial";
    nix::unistd::mkfifo(&place.path(pipe), Mode::S_IRWXU).unwrap();
    pipe
}

fn await_file(place: &Place, name: &str, text: &str) {
    eventually(text, || {
        let content = fs::read_to_string(place.path(name)).ok()?;
        content.contains(text).then_some(())
    });
}

#[test]
fn a_kill_during_the_check_loses_no_finding() {
    let place = Place::new();
    let running = in_partition(&place, |args| place.command(args));
    hold_report(&place);
    send(running.with_argument("--name=n2")[0], Signal::SIGKILL);
    await_file(&place, "run/results.json", "the check did not end");
    running.end_with(Signal::SIGKILL);
    place.netsplit("check run").exits(1).says("n2 died unasked");
}

#[test]
fn a_signal_during_the_check_lets_it_end() {
    let place = Place::new();
    place.write("p", "wait write");
    // The node starts only once the pipe for the report is there.
    let bin = etcd_after(&place, "until [ -e \"$0.go\" ]; do sleep 0.05; done");
    let mut command = place.command(&format!(
        "run {bin} --nodes 1 --election-timeout 100ms --mix 1:0:0 --timeout 1m --plan p --out run"
    ));
    command.stderr(File::create(place.path("said")).unwrap());
    let running = Running::start(command);
    await_file(&place, "run/run.json", "format");
    let report = hold_report(&place);
    place.write("fake.go", "");

    await_file(&place, "run/results.json", "the check did not end");
    send(running.pid(), Signal::SIGTERM);
    await_file(&place, "said", "Stopping");
    assert!(place.read(report).contains("Valid"));
    running.wait().exits(130).says("valid: linearizable");
}

#[test]
fn a_node_that_dies_along_with_the_signal_is_no_finding() {
    let place = Place::new();
    let running = in_partition(&place, |args| place.command(args));
    // As a shutdown does. While it is stopped, the run cannot tell which signal came first.
    let runner = running.runner().unwrap();
    let nodes = ["n1", "n2", "n3"].map(|node| running.with_argument(&format!("--name={node}"))[0]);
    send(runner, Signal::SIGSTOP);
    eventually("the stop", || (state(runner) == Some('T')).then_some(()));
    send(runner, Signal::SIGTERM);
    for node in nodes {
        send(node, Signal::SIGKILL);
        let threads = || fs::read_dir(format!("/proc/{node}/task")).unwrap().count();
        eventually("the end of its last thread", || {
            (state(node) == Some('Z') && threads() == 1).then_some(())
        });
    }
    send(runner, Signal::SIGCONT);
    running
        .wait()
        .exits(130)
        .says("n2 died")
        .says("of the same signal");
}
