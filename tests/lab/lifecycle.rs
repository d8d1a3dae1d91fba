//! How a lab starts and ends, seen from outside.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use netsplit::lab::{self, Config, NodeId};
use nix::mount::{MsFlags, mount};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::{Pid, Uid};

use crate::support::*;

const DATA_DIR: &str = "LAB_TEST_DATA_DIR";
const NONE: Option<&str> = None;

/// Runs nodes in mid-fault, and ends as a line on standard input tells it to.
pub fn busy_lab() {
    let data_dir = env::var_os(DATA_DIR).map(Into::into);
    in_lab(
        Config {
            data_dir,
            ..config(3)
        },
        async |lab| {
            let faults = [
                (link(1, 2), state!(cut: true)),
                (link(2, 1), state!(hold: true)),
            ];
            lab.set_links(&faults).await.unwrap();
            for node in lab.nodes() {
                fs::write(lab::node_dir(node).join("data"), "data").unwrap();
                // Each process has our standard output, so its end shows that all have gone.
                let mut command = sh("setsid sleep 1000 & exec sleep 1000");
                command.stdout(Stdio::inherit());
                let process = lab.spawner().spawn(node.into(), command).unwrap();
                if node.index() == 0 {
                    process.handle().pause().await.unwrap();
                }
            }
            println!("ready");
            match io::stdin().lines().next().map(Result::unwrap).as_deref() {
                Some("panic") => panic!("as asked"),
                Some("killed") => nix::sys::signal::raise(Signal::SIGKILL).unwrap(),
                Some(code) => std::process::exit(code.parse().unwrap()),
                None => thread::sleep(2 * PATIENCE),
            }
        },
    );
}

struct Running {
    child: Child,
    output: BufReader<std::process::ChildStdout>,
}

impl Running {
    fn start(command: &mut Command) -> Running {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut running = Running { child, output };
        assert_eq!(running.line(), "ready");
        running
    }

    fn line(&mut self) -> String {
        (&mut self.output).lines().next().expect("a line").unwrap()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Waits until every process that shares its output has gone, and gives a shell's exit code.
    fn finish(mut self) -> i32 {
        let started = Instant::now();
        assert_eq!(io::read_to_string(self.output).unwrap(), "");
        assert!(started.elapsed() < PATIENCE, "a process outlived the lab");
        let status = self.child.wait().unwrap();
        status
            .code()
            .unwrap_or_else(|| 128 + status.signal().unwrap())
    }
}

pub fn the_exit_code_is_passed_on() {
    for (ending, code) in [("0", 0), ("2", 2), ("254", 254), ("killed", 255)] {
        let mut run = Running::start(&mut subject("lifecycle::busy_lab"));
        run.tell(ending);
        assert_eq!(run.finish(), code);
    }
}

pub fn enter_own_mounts() {
    if !Uid::effective().is_root() {
        enter_user_namespace(0);
    }
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
}

pub fn no_ending_leaves_anything() {
    if Uid::effective().is_root() {
        // As on a systemd host, where mounts spread to the parent namespace unless prevented.
        enter_own_mounts();
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SHARED, NONE).unwrap();
    }
    let data = tempfile::tempdir().unwrap();
    let host = || {
        let read = |path| fs::read_to_string(path).unwrap();
        let devices = read("/proc/self/net/dev");
        let devices: Vec<_> = devices
            .lines()
            .filter_map(|line| line.split_once(':'))
            .map(|(name, _)| name.to_owned())
            .collect();
        (
            read("/proc/self/mountinfo"),
            read("/etc/hosts"),
            devices,
            fs::exists("/run/netsplit").unwrap(),
        )
    };
    let files = || fs::read_dir(data.path()).unwrap().count();
    let before = host();
    for (ending, code) in [("0", 0), ("panic", 101), ("SIGKILL", 137), ("group", 137)] {
        let mut lab = subject("lifecycle::busy_lab");
        let mut run = Running::start(lab.env(DATA_DIR, data.path()).process_group(0));
        assert_eq!((host(), files()), (before.clone(), 1));
        match ending {
            "SIGKILL" => run.child.kill().unwrap(),
            "group" => killpg(run.pid(), Signal::SIGKILL).unwrap(),
            line => run.tell(line),
        }
        assert_eq!(run.finish(), code);
        assert_eq!((host(), files()), (before.clone(), 0), "after {ending}");
    }
}

/// Names each signal that it gets, and ends on SIGTERM.
pub fn signal_counter() {
    if env::var_os(ON_TERMINAL).is_some() {
        adopt_terminal();
    }
    let _isolation = lab::isolate().unwrap();
    let signals = Signal::SIGINT | Signal::SIGHUP | Signal::SIGTERM;
    signals.thread_block().unwrap();
    println!("ready");
    while let signal @ (Signal::SIGINT | Signal::SIGHUP) = SigSet::wait(&signals).unwrap() {
        println!("{signal}");
    }
    println!("done");
}

pub fn each_signal_arrives_once() {
    let mut run = Running::start(subject("lifecycle::signal_counter").process_group(0));
    for signal in [Signal::SIGINT, Signal::SIGHUP] {
        killpg(run.pid(), signal).unwrap();
        assert_eq!(run.line(), signal.as_str());
        // Two of a kind merge while they wait, so let the other processes take theirs.
        await_taken(run.pid());
        kill(run.pid(), signal).unwrap();
        assert_eq!(run.line(), signal.as_str());
    }
    kill(run.pid(), Signal::SIGTERM).unwrap();
    assert_eq!(run.line(), "done");
    assert_eq!(run.finish(), 0);

    let mut terminal = Terminal::start(subject("lifecycle::signal_counter"));
    terminal.expect("ready");
    terminal.press("\x03");
    terminal.expect("SIGINT");
    kill(Pid::from_raw(terminal.child.id() as i32), Signal::SIGTERM).unwrap();
    assert!(!terminal.expect("done").contains("SIGINT"));
    assert!(terminal.child.wait().unwrap().success());
}

fn await_taken(process: Pid) {
    let status = || fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    while !status().contains("ShdPnd:\t0000000000000000") {
        thread::sleep(ms(1));
    }
}

const ON_TERMINAL: &str = "LAB_TEST_ON_TERMINAL";

/// A session leader that opens a terminal makes it its controlling one.
fn adopt_terminal() {
    nix::unistd::setsid().unwrap();
    File::options()
        .read(true)
        .write(true)
        .open("/proc/self/fd/0")
        .unwrap();
}

struct Terminal {
    child: Child,
    master: File,
}

impl Terminal {
    fn start(mut command: Command) -> Terminal {
        let pty = nix::pty::openpty(None, None).unwrap();
        let slave = || pty.slave.try_clone().unwrap();
        command.stdin(slave()).stdout(slave()).stderr(slave());
        command.env(ON_TERMINAL, "1").env("TERM", "dumb");
        Terminal {
            child: command.spawn().unwrap(),
            master: pty.master.into(),
        }
    }

    fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Returns all that was shown up to `text`.
    fn expect(&mut self, text: &str) -> String {
        let mut shown = String::new();
        while !shown.ends_with(text) {
            let mut byte = [0];
            let mut ready = [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)];
            let arrived = poll(&mut ready, PollTimeout::try_from(PATIENCE).unwrap()) == Ok(1)
                && self.master.read_exact(&mut byte).is_ok();
            assert!(arrived, "expected {text:?} after {shown:?}");
            shown.push(byte[0].into());
        }
        shown
    }
}

pub fn shell() {
    adopt_terminal();
    in_lab(config(1), async |lab| {
        // Tests that were started in the background ignore Ctrl-C, and the shell would inherit that.
        let _handler =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt()).unwrap();
        let mut shell = tokio::process::Command::new("sh");
        lab.guest(shell.env("PS1", "prompt>"));
        std::process::exit(shell.status().await.unwrap().code().unwrap());
    });
}

pub fn a_shell_has_job_control() {
    let mut terminal = Terminal::start(subject("lifecycle::shell"));
    terminal.expect("prompt>");
    terminal.press("sed s/i/o/\nping\n");
    terminal.expect("pong");
    terminal.press("\x1a");
    terminal.expect("Stopped");
    terminal.press("fg\nping\n");
    terminal.expect("pong");
    terminal.press("\x03");
    terminal.expect("prompt>");
    terminal.press("exit 7\n");
    assert_eq!(terminal.child.wait().unwrap().code(), Some(7));
}

/// Isolates as an ordinary user where no more user namespaces may be made.
pub fn refused() {
    enter_user_namespace(1000);
    fs::write("/proc/sys/user/max_user_namespaces", "0").unwrap();
    let findings = lab::diagnose();
    assert!(
        findings[0].what == "namespaces" && !findings[0].ok,
        "{findings:?}"
    );
    let error = format!("{:#}", lab::isolate().unwrap_err());
    assert_eq!(findings[0].advice, error);
    println!("{error}");
}

pub fn a_refusal_says_what_to_type() {
    let message = stdout_of(
        subject("lifecycle::refused")
            .arg("two words")
            .output()
            .unwrap(),
    );
    assert!(
        message.contains("sudo /proc/self/exe 'two words'"),
        "{message}"
    );
    assert!(message.contains("sudo sysctl "), "{message}");
}

pub fn the_doctor_finds_what_is_there() {
    lab::act_as_invoker().unwrap();
    let findings = lab::diagnose();
    let found = |what| {
        findings
            .iter()
            .find(|finding| finding.what.starts_with(what))
            .expect(what)
    };
    for what in [
        "namespaces",
        "veth",
        "bridge",
        "clsact",
        "u32",
        "mirred",
        "AF_PACKET",
    ] {
        assert!(found(what).ok && !found(what).optional, "{findings:?}");
    }
    // A machine without udev opens the device only to root.
    let has_fuse = File::options().write(true).open("/dev/fuse").is_ok();
    for (what, ok) in [("FUSE", has_fuse), ("ptrace", true)] {
        assert!(found(what).ok == ok && found(what).optional, "{findings:?}");
    }
    assert!(found("memory").what.contains("MB"));
    in_lab(config(1), async |lab| {
        let netem = as_guest(lab, sh("tc qdisc add dev lo root netem; echo $?")).await;
        assert_eq!(found("netem").ok, netem == "0");
    });
}

pub fn a_full_disk_is_noticed() {
    enter_own_mounts();
    let disk = env::temp_dir();
    mount(
        Some("tmpfs"),
        &disk,
        Some("tmpfs"),
        MsFlags::empty(),
        Some("size=70m"),
    )
    .unwrap();
    in_lab(
        Config {
            data_dir: Some(disk),
            ..config(1)
        },
        async |lab| {
            assert_eq!(lab.exhausted(false), None);
            fs::write(lab::node_dir(NodeId::new(0)).join("log"), vec![0; 20 << 20]).unwrap();
            let reason = lab.exhausted(false).unwrap();
            assert!(reason.contains("is full"), "{reason}");
        },
    );
}

pub fn each_named_folder_is_removed_at_exit() {
    if let Some(parent) = env::var_os(DATA_DIR) {
        env::set_current_dir(parent).unwrap();
        let isolation = lab::isolate().unwrap();
        for name in ["a", "b"] {
            isolation.remove_at_exit(name.as_ref()).unwrap();
        }
        return;
    }
    let parent = tempfile::tempdir().unwrap();
    let folders = ["a", "b", "ab"].map(|name| parent.path().join(name));
    folders.iter().try_for_each(fs::create_dir).unwrap();
    let mut run = subject(&env::var(ROLE).unwrap());
    stdout_of(run.env(DATA_DIR, parent.path()).output().unwrap());
    assert_eq!(folders.map(|folder| folder.exists()), [false, false, true]);
}
