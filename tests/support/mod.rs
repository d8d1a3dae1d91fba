//! Driving the real binary against real databases.
// Each test binary uses its own part of this.
#![allow(dead_code)]

pub mod processes;
pub mod sample;

use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use netsplit::lab::{self, NodeId};
use serde_json::Value;
use tempfile::TempDir;

pub const NETSPLIT: &str = env!("CARGO_BIN_EXE_netsplit");

/// Inside a lab, puts wrk's load on etcd for as long as its argument says.
pub const WRK_LOAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/wrk/load.sh");

/// Inside a lab, a socket on one of its nodes.
pub fn socket_on(node: NodeId) -> UdpSocket {
    let bind = move || lab::enter(node).map(|()| UdpSocket::bind((node.address(), 0)));
    std::thread::spawn(bind).join().unwrap().unwrap().unwrap()
}

/// The program that `scripts/obtain NAME` put in the cache, such as `etcd-3.4.23`.
pub fn database(name: &str) -> String {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let caches = || {
        variable("XDG_CACHE_HOME").unwrap_or_else(|| variable("HOME").expect("HOME").join(".cache"))
    };
    let cache = variable("NETSPLIT_CACHE").unwrap_or_else(|| caches().join("netsplit"));
    let program = cache.join(name).join(name.split('-').next().unwrap());
    assert!(
        program.exists(),
        "{} is missing: run scripts/obtain {name}",
        program.display()
    );
    program.to_str().unwrap().to_owned()
}

/// A temporary working directory for netsplit commands.
pub struct Place(TempDir);

/// A command that has ended.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Place {
    pub fn new() -> Place {
        Place(TempDir::new().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The whole lines of a JSON Lines file, which may still be growing or not be there yet.
    pub fn lines(&self, name: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        let whole = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        whole
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// `netsplit` with these arguments, split as a shell would.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(NETSPLIT);
        command
            .args(shlex::split(args).unwrap())
            .current_dir(self.0.path());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn netsplit(&self, args: &str) -> Ended {
        self.command(args).output().unwrap().into()
    }
}

impl From<Output> for Ended {
    fn from(output: Output) -> Ended {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ended {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Ended {
        assert_eq!(
            self.code,
            Some(code),
            "stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that the text is on standard output or standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Ended {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(
            said,
            "expected {text:?} in\nstdout:\n{}\nstderr:\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Polls until `found` finds something. The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(result) = found() {
            return result;
        }
        assert!(Instant::now() < deadline, "never saw {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
