//! The controls of a node's clocks.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;

use super::page::{Conversion, Family, PageFile, TRUE_RATE};
use super::tracer::Tracer;

pub const MIN_RATE: f64 = 0.01;
pub const MAX_RATE: f64 = 100.0;

/// How far the wall clock may be from the real one: ten years.
const MAX_OFFSET: Duration = Duration::from_secs(3653 * 24 * 3600);

/// How long an idle node is given to look at its clock.
const IDLE: Duration = Duration::from_millis(250);

/// Fails, with the reason, on a machine that plainly cannot give a program clocks of its own.
pub fn require_machine() -> Result<()> {
    ensure!(
        ARCH == "x86_64",
        "clock faults need an x86-64 processor, and this one is {ARCH}"
    );
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    ensure!(
        !scope.is_ok_and(|scope| scope.trim() == "3"),
        "clock faults need ptrace, which kernel.yama.ptrace_scope=3 forbids until a reboot"
    );
    Ok(())
}

/// Runs a shell on a [`Clock`] at `path`, and fails with the reason if that does not work.
pub fn try_out(path: &Path) -> Result<()> {
    require_machine()?;
    let clock = Clock::new(path)?;
    let mut command = Command::new("/bin/sh");
    clock.attach(command.args(["-c", ":"]));
    let status = command.status().context(
        "cannot trace a program, which clock faults need. netsplit must not itself run under a \
         debugger or strace -f",
    )?;
    ensure!(status.success(), "a traced shell failed: {status}");
    clock.ensure_substituted()
}

/// Fails if this is a program of a kind that cannot be given clocks. Scripts pass.
pub fn require_program(program: &Path) -> Result<()> {
    const MACHINE: usize = 18;
    let mut header = [0; MACHINE + 2];
    let is_elf = File::open(program)
        .and_then(|mut file| file.read_exact(&mut header))
        .is_ok_and(|()| header.starts_with(b"\x7fELF"));
    let is_x86_64 = header[libc::EI_CLASS] == libc::ELFCLASS64
        && header[MACHINE..] == libc::EM_X86_64.to_le_bytes();
    ensure!(
        !is_elf || is_x86_64,
        "clock faults need an x86-64 program, and {} is not one",
        program.display()
    );
    Ok(())
}

#[derive(Clone, Copy)]
struct Pace {
    rate: i64,
    is_frozen: bool,
}

/// The clocks of one node. They outlast its processes. Dropping them kills those.
pub struct Clock {
    tracer: Tracer,
    page: PageFile,
    pace: Mutex<Pace>,
}

impl Clock {
    /// Clocks that show the real time, kept in a new file at `path`, which the node must see.
    pub fn new(path: &Path) -> Result<Clock> {
        let page = PageFile::create(path).context(path.display().to_string())?;
        Ok(Clock {
            tracer: Tracer::start(&page, path)?,
            page,
            pace: Mutex::new(Pace {
                rate: TRUE_RATE,
                is_frozen: false,
            }),
        })
    }

    /// Gives these clocks to the command, and to every process that descends from it.
    pub fn attach(&self, command: &mut Command) {
        self.tracer.attach(command);
    }

    /// How far the wall clock is ahead of the real one.
    fn wall_offset(&self) -> SignedDuration {
        let wall = self.page.conversion(libc::CLOCK_REALTIME);
        SignedDuration::from_nanos(wall.map_or(0, |(wall, real)| wall.node_time(real) - real))
    }

    /// Moves the wall clock and leaves the monotonic one alone, as setting the date does.
    pub fn step_wall(&self, by: SignedDuration) -> Result<()> {
        ensure!(
            self.wall_offset().saturating_add(by).unsigned_abs() <= MAX_OFFSET,
            "a wall clock may be at most ten years from the real one"
        );
        self.change(|_| (), |wall| wall.reading += by.as_nanos() as i64)
    }

    /// Makes every clock gain `rate` seconds in each real one.
    pub fn set_rate(&self, rate: f64) -> Result<()> {
        ensure!(
            (MIN_RATE..=MAX_RATE).contains(&rate),
            "a clock's rate is from {MIN_RATE} to {MAX_RATE}, not {rate}"
        );
        self.change(|pace| pace.rate = (rate * TRUE_RATE as f64) as i64, |_| ())
    }

    /// Stops or restarts the monotonic clocks. The wall clock runs on.
    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        self.change(|pace| pace.is_frozen = is_frozen, |_| ())
    }

    pub fn is_frozen(&self) -> bool {
        let pace = self.pace.lock().unwrap_or_else(PoisonError::into_inner);
        pace.is_frozen
    }

    /// Restores the true rate and the real wall clock. A monotonic clock cannot go back, so it
    /// keeps what it has gained or lost.
    pub fn heal(&self) -> Result<()> {
        self.change(
            |pace| pace.rate = TRUE_RATE,
            |wall| wall.reading = wall.since,
        )
    }

    /// Whether any program has read these clocks.
    pub fn is_in_use(&self) -> bool {
        self.page.version_read.load(SeqCst) != 0
    }

    /// Waits until a program has read the time by the latest change, and says whether one has.
    /// An idle node is not waited for long, since it will see the change whenever it looks.
    pub async fn await_reading(&self) -> bool {
        let began = Instant::now();
        let is_read = || self.page.version_read.load(SeqCst) == self.page.version.load(SeqCst);
        while !is_read() && began.elapsed() < IDLE {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        is_read()
    }

    /// Fails if any program could not be given these clocks.
    pub fn ensure_substituted(&self) -> Result<()> {
        ensure!(
            self.page.failures.load(SeqCst) == 0,
            "a program could not be given the node's clocks: it must be an x86-64 program, and \
             see the lab's /run"
        );
        Ok(())
    }

    fn change(&self, pace: impl FnOnce(&mut Pace), wall: impl Fn(&mut Conversion)) -> Result<()> {
        let mut current = self.pace.lock().unwrap_or_else(PoisonError::into_inner);
        pace(&mut current);
        self.page.update(|family, conversion| {
            conversion.rate = current.rate;
            match family {
                Family::Wall => wall(conversion),
                Family::Monotonic if current.is_frozen => conversion.rate = 0,
                Family::Monotonic => {}
            }
        });
        self.tracer.review_deadlines()
    }
}
