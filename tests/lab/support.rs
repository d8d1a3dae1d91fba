//! Starting labs and copies of this program.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use netsplit::lab::{self, Config, Host, Lab, Link, LinkState, NodeId, Shaper};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Uid};

pub const ROLE: &str = "LAB_TEST_ROLE";
const FAKE_ROOT: &str = "LAB_TEST_FAKE_ROOT";

/// For things that must happen; long enough for a loaded or emulated machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

const PERSON: u32 = 4242;

#[derive(Clone, Copy)]
pub enum User {
    Same,
    Sudo,
    Unprivileged,
    /// Root of a user namespace: the nearest to root that anyone else can get.
    FakeRoot,
}

impl User {
    pub fn available() -> &'static [(&'static str, User)] {
        if Uid::effective().is_root() {
            &[
                ("root", User::Same),
                ("sudo", User::Sudo),
                ("unprivileged", User::Unprivileged),
                ("namespace_root", User::FakeRoot),
            ]
        } else {
            &[
                ("unprivileged", User::Same),
                ("namespace_root", User::FakeRoot),
            ]
        }
    }

    pub fn command(self, role: &str) -> Command {
        let mut command = subject(role);
        command.env_remove("SUDO_UID").env_remove("SUDO_GID");
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.current_dir("/").stdin(Stdio::null());
        let person = PERSON.to_string();
        match self {
            User::Same => &mut command,
            User::Sudo => command.env("SUDO_UID", &person).env("SUDO_GID", &person),
            User::Unprivileged => command.uid(PERSON).gid(PERSON).env_remove("TMPDIR"),
            User::FakeRoot => command.env(FAKE_ROOT, "1"),
        };
        command
    }
}

/// This program in another role. The path works even for a user who cannot reach the file.
pub fn subject(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.env(ROLE, role).env_remove(FAKE_ROOT);
    command
}

pub fn become_user() {
    if env::var_os(FAKE_ROOT).is_some() {
        enter_user_namespace(0);
    }
}

pub fn enter_user_namespace(id_inside: u32) {
    let (uid, gid) = (Uid::effective(), Gid::effective());
    unshare(CloneFlags::CLONE_NEWUSER).unwrap();
    fs::write("/proc/self/setgroups", "deny").unwrap();
    fs::write("/proc/self/uid_map", format!("{id_inside} {uid} 1")).unwrap();
    fs::write("/proc/self/gid_map", format!("{id_inside} {gid} 1")).unwrap();
}

pub fn config(nodes: usize) -> Config {
    Config {
        nodes,
        seed: 1,
        shaper: Shaper::Relay,
        data_dir: None,
    }
}

pub fn isolated(test: impl AsyncFnOnce(&lab::Isolation)) {
    lab::act_as_invoker().unwrap();
    let isolation = lab::isolate().unwrap();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime
        .enable_all()
        .build()
        .unwrap()
        .block_on(test(&isolation));
}

pub fn in_lab(config: Config, test: impl AsyncFnOnce(&mut Lab)) {
    isolated(async |isolation| test(&mut Lab::new(isolation, config).await.unwrap()).await);
}

pub fn n(number: usize) -> Host {
    Host::Node(NodeId::new(number - 1))
}

pub fn link(from: usize, to: usize) -> Link {
    Link::new(n(from), n(to))
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A healthy link's state, but for the named fields.
macro_rules! state {
    ($($field:ident: $value:expr),*) => {
        netsplit::lab::LinkState { $($field: $value,)* ..Default::default() }
    };
}
pub(crate) use state;

pub async fn set(lab: &mut Lab, link: Link, state: LinkState) {
    lab.set_links(&[(link, state)]).await.unwrap();
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(ms(2)).await;
    }
}

pub fn piped(program: impl AsRef<OsStr>) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn sh(script: &str) -> tokio::process::Command {
    let mut command = piped("sh");
    command.args(["-c", script]);
    command
}

pub fn stdout_of(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub async fn run_on(lab: &Lab, host: Host, command: tokio::process::Command) -> String {
    let child = lab.spawner().spawn(host, command).unwrap().child;
    stdout_of(child.wait_with_output().await.unwrap())
}

pub async fn as_guest(lab: &Lab, mut command: tokio::process::Command) -> String {
    lab.guest(&mut command);
    stdout_of(command.output().await.unwrap())
}
