//! Each fault, as another process meets it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use netsplit::lab::volume::{
    self, Call, CrashAction, CrashPoint, DiskError, Loss, Moment, Selection, Speed,
};
use nix::mount::{MsFlags, mount};
use nix::sys::mman::{self, MapFlags, ProtFlags, mmap, msync};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, Uid};

use crate::isolated::{private_folder, subject, unprivileged_subject};
use crate::mounted::Mounted;
use crate::support::processes::Running;
use crate::support::{Ended, eventually};

const FOREVER: Duration = Duration::from_hours(1);

fn run(mut command: Command) -> Ended {
    command.output().unwrap().into()
}

fn start(mut command: Command) -> Child {
    command.process_group(0).spawn().unwrap()
}

/// Returns once its children have gone too, since they hold its output open.
fn kill(child: Child) {
    killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL).unwrap();
    child.wait_with_output().unwrap();
}

fn await_waiting_calls(volume: &Mounted, count: usize) {
    let is_so = || (volume.waiting_calls() == count).then_some(());
    eventually("that many calls waiting", is_so);
}

fn selection(call: Call, files: &str) -> Selection {
    Selection {
        calls: vec![call],
        files: files.parse().unwrap(),
    }
}

fn point(action: CrashAction, moment: Moment, nth: u32, call: Call, files: &str) -> CrashPoint {
    CrashPoint {
        action,
        moment,
        nth,
        selection: selection(call, files),
    }
}

#[allow(unsafe_code)]
pub fn mapping_writer() {
    for (name, is_synced) in [("msync", true), ("mapped", false)] {
        let file = File::options().read(true).write(true).open(name).unwrap();
        let (size, access) = (3.try_into().unwrap(), ProtFlags::PROT_WRITE);
        // SAFETY: the file has three bytes, and the mapping is never removed.
        unsafe {
            let page = mmap(None, size, access, MapFlags::MAP_SHARED, &file, 0).unwrap();
            page.cast().write(*b"new");
            if is_synced {
                msync(page, 3, mman::MsFlags::MS_SYNC).unwrap();
            }
        }
        // Closing it would write the page back while there is power.
        std::mem::forget(file);
    }
    let direct = libc::O_DSYNC | libc::O_DIRECT;
    for (name, flags) in [("dsync", libc::O_DSYNC), ("direct", direct), ("plain", 0)] {
        let file = File::options().write(true).custom_flags(flags).open(name);
        file.unwrap().write_all(b"new").unwrap();
    }
    println!("written");
    thread::sleep(FOREVER);
}

pub fn mapped_and_synchronous_writes_last_only_if_synced() {
    let volume = Mounted::new();
    let names = ["msync", "dsync", "direct", "mapped", "plain"];
    for name in names {
        fs::write(volume.path(name), "old").unwrap();
    }
    volume.sync_everything();
    let mut command = subject("mapping_writer");
    command.current_dir(volume.root()).stdout(Stdio::piped());
    let mut writer = start(command);
    let said = BufReader::new(writer.stdout.as_mut().unwrap())
        .lines()
        .next();
    assert_eq!(said.unwrap().unwrap(), "written");
    volume.cut_power(Loss::Whole);
    kill(writer);
    assert_eq!(volume.restore_power(), 512);
    assert_eq!(
        names.map(|name| volume.text(name)),
        ["new", "new", "new", "old", "old"]
    );
    // The page that could not be written back has left no error for the next process.
    run(volume.sh("save er mapped")).exits(0);
}

pub fn a_slow_disk_delays_each_sync() {
    let (volume, delay) = (Mounted::new(), Duration::from_millis(60));
    volume.set_speed(Speed::Slow(delay)).unwrap();
    let began = Instant::now();
    run(volume.sh("save 1 log; save 2 log; save 3 log")).exits(0);
    assert!(began.elapsed() >= delay * 3);
    assert_eq!(volume.effects().delayed, 3);
    volume.set_speed(Speed::Normal).unwrap();
    run(volume.sh("save 4 log")).exits(0);
    assert_eq!(volume.effects().delayed, 3);
}

pub fn a_stall_ends_with_a_heal_or_a_kill() {
    let volume = Mounted::new();
    let stall = |name: &str| {
        volume.set_speed(Speed::Stalled).unwrap();
        let writer = start(volume.sh(&format!("save data {name}")));
        await_waiting_calls(&volume, 1);
        writer
    };
    let mut writer = stall("healed");
    run(volume.sh("echo other calls go on > other; cat other")).says("go on");
    assert!(writer.try_wait().unwrap().is_none());
    volume.set_speed(Speed::Normal).unwrap();
    assert!(writer.wait().unwrap().success());

    kill(stall("killed"));

    let writer = stall("unpowered");
    volume.cut_power(Loss::Whole);
    kill(writer);
    volume.restore_power();
    let texts = ["healed", "killed", "unpowered"].map(|name| volume.text(name));
    assert_eq!(texts, ["data", "data", ""]);
}

pub fn errors_reach_only_the_chosen_calls() {
    let volume = Mounted::new();
    run(volume.sh("mkdir new; save 1 new/0.wal; mv new wal")).exits(0);
    volume.fail(DiskError::Io, selection(Call::Sync, "wal/*.wal"));
    volume.fail(DiskError::NoSpace, selection(Call::Write, "db"));
    volume.fail(DiskError::NoSpace, selection(Call::Create, "*.tmp"));
    volume.fail(DiskError::Io, selection(Call::Rename, "final"));
    for (script, error) in [
        ("save 2 wal/0.wal", "Input/output error"),
        ("save 2 wal/db", "No space left"),
        ("save 2 a.tmp", "No space left"),
        ("save 2 draft && mv draft final", "Input/output error"),
    ] {
        run(volume.sh(script)).exits(1).says(error);
    }
    run(volume.sh("save 3 0.wal && save 3 old.db && mv draft other")).exits(0);
    assert_eq!(volume.take_errors_met(), [1, 2, 3, 4].into());
    volume.lose_power(Loss::Whole);
    assert_eq!([volume.text("wal/0.wal"), volume.text("wal/db")], ["1", ""]);
    volume.stop_failing();
    run(volume.sh("save 4 wal/0.wal && save 4 wal/db && mv other final")).exits(0);
}

pub fn a_crash_point_cuts_the_power_before_or_after_its_call() {
    let script = "save 1 log; save x other; save 2 log; save 3 log; mv log done; mkdir late";
    for (moment, nth, call, name, left) in [
        (Moment::Before, 2, Call::Sync, "log", "1"),
        (Moment::After, 2, Call::Sync, "log", "12"),
        (Moment::After, 3, Call::Write, "log", "12"),
        (Moment::Before, 1, Call::Rename, "log", "123"),
        (Moment::After, 1, Call::Rename, "done", "123"),
    ] {
        let volume = Mounted::new();
        volume.arm(point(CrashAction::CutPower, moment, nth, call, "log"));
        let writer = start(volume.sh(script));
        let firing = eventually("the crash point", || volume.take_firing());
        assert_eq!((firing.call, firing.path), (call, "log".into()));
        assert!(!volume.has_power());
        kill(writer);
        volume.restore_power();
        assert_eq!(volume.text(name), left, "{moment} {call} {nth}");
        assert!(!volume.path("late").exists());
    }
}

pub fn a_crash_point_fails_or_stalls_one_call() {
    for (moment, left) in [(Moment::Before, "13"), (Moment::After, "123")] {
        let volume = Mounted::new();
        let fail = CrashAction::Fail(DiskError::NoSpace);
        volume.arm(point(fail, moment, 2, Call::Write, "log"));
        run(volume.sh("save 1 log && ! save 2 log && save 3 log")).exits(0);
        assert_eq!(volume.text("log"), left);
    }

    let (volume, length) = (Mounted::new(), Duration::from_millis(80));
    let stall = |length| {
        point(
            CrashAction::Stall(length),
            Moment::Before,
            1,
            Call::Sync,
            "*",
        )
    };
    volume.arm(stall(length));
    assert_eq!(volume.take_firing(), None);
    let began = Instant::now();
    run(volume.sh("save 1 log")).exits(0);
    assert!(began.elapsed() >= length && volume.take_firing().is_some());

    volume.arm(stall(FOREVER));
    let mut writer = start(volume.sh("save 2 log"));
    await_waiting_calls(&volume, 1);
    volume.end_stalls();
    assert!(writer.wait().unwrap().success());
}

/// One process of a node may be gone, and the power back, while another still waits in a call.
pub fn a_call_that_waited_through_a_power_loss_takes_no_effect() {
    let volume = Mounted::new();
    run(volume.sh("save 1 old")).exits(0);
    volume.cut_power(Loss::Whole);
    let renamer = start(volume.sh("mv old new"));
    await_waiting_calls(&volume, 1);
    killpg(Pid::from_raw(renamer.id() as i32), Signal::SIGKILL).unwrap();
    volume.restore_power();
    renamer.wait_with_output().unwrap();
    assert!(volume.path("old").exists() && !volume.path("new").exists());
}

pub fn the_calls_are_counted_by_pattern() {
    let volume = Mounted::new();
    run(volume.sh("mkdir wal; : > wal/00-0a.wal; : > wal/01-ff.wal; : > '[x] y'")).exits(0);
    volume.forget_calls();
    fs::write(volume.path("netsplit's own"), "is not counted").unwrap();
    run(volume.sh("save 1 wal/00-0a.wal; save 2 wal/01-ff.wal; mv '[x] y' z")).exits(0);
    let calls = volume.calls().into_iter();
    let calls: Vec<_> = calls
        .map(|it| format!("{} {} {}", it.count, it.call, it.files))
        .collect();
    assert_eq!(
        calls,
        ["2 write wal/*.wal", "2 sync wal/*.wal", "1 rename *"]
    );
}

/// Both a child and one of the volume's own process's threads wait in a stall.
pub fn stalled_lab() {
    let _isolation = netsplit::lab::isolate().unwrap();
    let volume = Mounted::new();
    volume.set_speed(Speed::Stalled).unwrap();
    let writer = start(volume.sh("save 1 log"));
    await_waiting_calls(&volume, 1);
    let path = volume.path("own");
    for _ in 0..4 {
        let path = path.clone();
        thread::spawn(move || {
            loop {
                File::create(&path).unwrap().sync_all().unwrap();
            }
        });
    }
    eventually("two waiting", || (volume.waiting_calls() > 1).then_some(()));
    env::set_current_dir(volume.root()).unwrap();
    writer.wait_with_output().unwrap();
}

pub fn sigkill_in_a_stall_leaves_nothing() {
    let mut commands = vec![subject("stalled_lab"), unprivileged_subject("stalled_lab")];
    // A machine without udev opens the device only to root, and other users must be told so.
    if Uid::effective().is_root() && fs::metadata("/dev/fuse").unwrap().mode() & 0o006 != 0o006 {
        let refused = run(commands.pop().unwrap());
        refused.exits(101).says("sudo chmod 666 /dev/fuse");
    }
    for command in commands {
        let lab = Running::start(command);
        let folder = eventually("the stall", || {
            let folder = fs::read_link(format!("/proc/{}/cwd", lab.runner()?)).ok()?;
            folder.starts_with("/run/netsplit").then_some(folder)
        });
        assert_eq!(lab.with_argument("of=log").len(), 1);
        lab.end_with(Signal::SIGKILL);
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        assert!(!mounts.contains(folder.to_str().unwrap()));
    }
}

/// In its own mount namespace, the device is on a mount that allows no devices.
pub fn lab_with_closed_device() {
    let _isolation = netsplit::lab::isolate().unwrap();
    volume::require().unwrap();
    let (device, none) = ("/dev/fuse", None::<&str>);
    mount(Some(device), device, none, MsFlags::MS_BIND, none).unwrap();
    let closed = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
    mount(none, device, none, closed, none).unwrap();
    let mounted = volume::Volume::mount(private_folder().path(), 1).map(drop);
    for refusal in [volume::require(), mounted] {
        println!("{:#}", refusal.unwrap_err());
    }
}

pub fn a_closed_device_is_explained() {
    let ended = run(subject("lab_with_closed_device")).exits(0);
    assert_eq!(ended.stdout.matches("sudo chmod 666 /dev/fuse").count(), 2);
}
