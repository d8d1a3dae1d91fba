//! Surroundings for a run: programs that pose as etcd, private mounts, and a partition that stays.

use std::process::{Command, Stdio};

use nix::unistd::Uid;

use crate::support::processes::Running;
use crate::support::{NETSPLIT, Place, database, eventually};
use crate::{nemesis, small_etcd};

/// Returns once the run's history shows a partition, which then stays.
pub fn in_partition(place: &Place, command: impl FnOnce(&str) -> Command) -> Running {
    place.write("p", "wait write\npartition leader\nsleep 10m");
    let running = Running::start(command(&format!("run {} --plan p --out run", small_etcd())));
    eventually("a partition", || {
        nemesis(&place.lines("run/history.jsonl")).next().map(drop)
    });
    running
}

/// A shell script with mounts and links of its own, as real root if the tests are.
pub fn apart(place: &Place, script: &str) -> Command {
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
pub fn install(place: &Place, from: &str, to: &str) {
    let installed = Command::new("install")
        .args([place.path(from), place.path(to)])
        .status();
    assert!(installed.unwrap().success());
}

/// A program that says that it is etcd, and then does this.
pub fn impostor(place: &Place, version: &str, script: &str) -> &'static str {
    let banner = format!("[ \"$1\" = --version ] && echo 'etcd Version: {version}' && exit");
    place.write("text", format!("#!/bin/sh\n{banner}\n{script}\n"));
    install(place, "text", "fake");
    "--bin ./fake"
}

/// A program that does this, and then is real etcd.
pub fn etcd_after(place: &Place, script: &str) -> &'static str {
    // A copy, as a node may not be allowed into the cache.
    install(place, &database("etcd-3.4.23"), "real");
    let script = format!("{script}\nexec \"$(dirname \"$0\")/real\" \"$@\"");
    impostor(place, "3.4.23", &script)
}
