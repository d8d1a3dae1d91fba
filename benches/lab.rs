//! The lab's speed, each figure beside its target. Needs iproute2; run it on a quiet machine.
//!
//! Isolation must come before threads, so each measurement runs in a new copy of this program.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{IoSliceMut, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use netsplit::lab::{self, Config, Host, Lab, Link, LinkState, NodeId, Shaper};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::time::{TimeSpec, TimeValLike};

use support::processes::Running;
use support::sample::quantile;
use support::{NETSPLIT, Place, WRK_LOAD, database, socket_on};

const PART: &str = "LAB_BENCH_PART";
const ROUNDS: usize = 15;

const LINK: Link = Link {
    from: Host::Node(NodeId::new(0)),
    to: Host::Node(NodeId::new(1)),
};

/// The least that five nodes need: no clients' port, neighbours, hosts file or probes.
/// It runs in namespaces of its own, and prints the nanoseconds that it took.
const IPROUTE2: &str = "set -e
    mount -t tmpfs tmpfs /run
    started=$(date +%s%N)
    ip link add br0 up type bridge
    for i in 1 2 3 4 5; do
        ip netns add n$i
        ip link add v$i master br0 up type veth peer name eth0 netns n$i
        ip -n n$i address add 10.0.0.$i/24 dev eth0
        ip -n n$i link set eth0 up
        ip -n n$i link set lo up
        tc qdisc add dev v$i clsact
    done
    echo $(($(date +%s%N) - started))";

fn main() -> Result<()> {
    let Ok(part) = env::var(PART) else {
        return measure_all();
    };
    if part == "loaded" {
        return delays_under_load();
    }
    let isolation = lab::isolate()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let config = Config {
            nodes: part.parse().unwrap_or(5),
            seed: 1,
            shaper: Shaper::Relay,
            data_dir: None,
        };
        let started = Instant::now();
        let lab = &mut Lab::new(&isolation, config).await?;
        match part.as_str() {
            "partitions" => partitions(lab).await,
            "delays" => delays(udp_pair(lab)?, async |asked| delay(lab, LINK, asked).await).await,
            "packets" => packets(lab).await,
            "bandwidth" => bandwidth(lab).await,
            "etcd" => etcd_starts(lab).await,
            "teardown" => fill(lab).await,
            _ => {
                println!("{}", millis(started.elapsed()));
                Ok(())
            }
        }
    })
}

fn output_of(command: &mut Command) -> Result<String> {
    // The kernel dismantles the last lab in the background, under a lock that wiring needs.
    thread::sleep(Duration::from_millis(250));
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}

fn run(part: &str) -> Result<String> {
    output_of(Command::new(env::current_exe()?).env(PART, part))
}

fn measure_all() -> Result<()> {
    let mut script = Command::new("unshare");
    if !nix::unistd::Uid::effective().is_root() {
        script.arg("--map-root-user");
    }
    script.args(["--net", "--mount", "sh", "-c", IPROUTE2]);
    script.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    let (mut wiring, mut iproute2, mut teardown) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        wiring.push(run("5")?.parse()?);
        iproute2.push(output_of(&mut script)?.parse::<f64>()? / 1e6);
        let exit_began: f64 = run("teardown")?.parse()?;
        teardown.push(wall_clock()? - exit_began);
    }
    let [wiring, iproute2, teardown] =
        [wiring, iproute2, teardown].map(|sample| quantile(sample, 0.5));
    let ratio = wiring / iproute2;
    println!("wire 5 nodes: {wiring:.1} ms (target 25 ms)");
    println!("  iproute2 commands: {iproute2:.1} ms, ratio {ratio:.2} (target 0.33)");
    println!("exit with a relay and 615 MB of data: {teardown:.1} ms (whole command: 500 ms)");
    for part in ["partitions", "delays", "packets", "bandwidth", "etcd"] {
        println!("{}", run(part)?);
    }
    let mut loaded = Command::new(NETSPLIT);
    loaded.args(["lab", "--bin", &database("etcd-3.4.23"), "--"]);
    loaded.arg(env::current_exe()?).env(PART, "loaded");
    println!("under full etcd load:\n{}", output_of(&mut loaded)?);
    println!("wire 50 nodes: {:.0} ms", run("50")?.parse::<f64>()?);
    Ok(())
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

fn wall_clock() -> Result<f64> {
    Ok(millis(SystemTime::UNIX_EPOCH.elapsed()?))
}

async fn delay(lab: &mut Lab, link: Link, millis: u64) -> Result<()> {
    let state = LinkState {
        delay: Duration::from_millis(millis),
        ..LinkState::default()
    };
    lab.set_links(&[(link, state)]).await
}

/// Leaves what a run of five etcd members leaves, and prints the time at which it starts to exit.
async fn fill(lab: &mut Lab) -> Result<()> {
    delay(lab, LINK, 1).await?;
    for node in lab.nodes() {
        let file = fs::File::create(lab::node_dir(node).join("log"))?;
        nix::fcntl::posix_fallocate(&file, 0, 123_000_000)?;
    }
    println!("{}", wall_clock()?);
    Ok(())
}

/// The CPU time of an etcd's start, and how long a pause, a resume and a kill take to confirm.
async fn etcd_starts(lab: &mut Lab) -> Result<()> {
    let cpu_ms = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        anyhow::Ok((usage.user_time() + usage.system_time()).num_milliseconds())
    };
    for (node, preallocates) in lab.nodes().zip([true, false]) {
        let before = cpu_ms()?;
        let mut etcd = tokio::process::Command::new(database("etcd-3.4.23"));
        etcd.env_clear()
            .current_dir(lab::node_dir(node))
            .stderr(Stdio::null());
        if !preallocates {
            lab::refuse_preallocation(&mut etcd);
        }
        let mut process = lab.spawner().spawn(node.into(), etcd)?;
        thread::sleep(Duration::from_secs(2));
        let (handle, started) = (process.handle(), Instant::now());
        handle.pause().await?;
        let paused = started.elapsed();
        handle.resume().await?;
        let resumed = started.elapsed();
        handle.kill();
        handle.gone().await;
        let [pause, resume, kill] =
            [paused, resumed - paused, started.elapsed() - resumed].map(millis);
        process.child.wait().await?;
        let log = if preallocates { "reserved" } else { "sparse" };
        println!(
            "etcd with a {log} log: {} ms of CPU; pause {pause:.1} ms, resume {resume:.1} ms, kill {kill:.1} ms",
            cpu_ms()? - before
        );
    }
    Ok(())
}

async fn partitions(lab: &mut Lab) -> Result<()> {
    let crosses = |link: &Link| match (link.from, link.to) {
        (Host::Node(from), Host::Node(to)) => (from.index() < 2) != (to.index() < 2),
        _ => false,
    };
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..200 {
        for (sample, cut) in samples.iter_mut().zip([true, false]) {
            let state = LinkState {
                cut,
                ..LinkState::default()
            };
            let states: Vec<_> = Link::all(5)
                .filter(crosses)
                .map(|link| (link, state))
                .collect();
            let started = Instant::now();
            lab.set_links(&states).await?;
            sample.push(millis(started.elapsed()));
            thread::sleep(Duration::from_millis(2));
        }
    }
    for (what, sample) in ["partition", "heal"].into_iter().zip(samples) {
        let [median, p99] = [0.5, 0.99].map(|share| quantile(sample.clone(), share));
        println!("{what}, with probes: {median:.2} ms, p99 {p99:.2} ms (target 5 ms)");
    }
    Ok(())
}

fn udp_pair(lab: &Lab) -> Result<(UdpSocket, UdpSocket)> {
    let bind = |host: Host| lab.within(host, || UdpSocket::bind((host.address(), 0)));
    connected(bind(LINK.from)??, bind(LINK.to)??)
}

fn connected(sender: UdpSocket, receiver: UdpSocket) -> Result<(UdpSocket, UdpSocket)> {
    sender.connect(receiver.local_addr()?)?;
    receiver.set_read_timeout(Some(Duration::from_secs(5)))?;
    Ok((sender, receiver))
}

/// From just before `send` on one node to the kernel's arrival stamp on the other.
async fn delays(
    (sender, receiver): (UdpSocket, UdpSocket),
    mut set_delay: impl AsyncFnMut(u64) -> Result<()>,
) -> Result<()> {
    const COUNT: usize = 500;
    setsockopt(&receiver, sockopt::ReceiveTimestampns, &true)?;
    for asked in [1, 5, 20, 100, 500] {
        set_delay(asked).await?;
        let errors = thread::scope(|scope| {
            scope.spawn(|| {
                (0..COUNT).try_for_each(|_| {
                    thread::sleep(Duration::from_micros(3300));
                    sender
                        .send(&wall_clock()?.to_ne_bytes())
                        .map(drop)
                        .context("send")
                })
            });
            let error = |_| Ok((latency(&receiver)? - asked as f64).abs());
            (0..COUNT).map(error).collect::<Result<Vec<_>>>()
        })?;
        let [median, p99] = [0.5, 0.99].map(|share| quantile(errors.clone(), share));
        println!(
            "delay {asked:3} ms is off by {median:.3} ms (target 0.2), p99 {p99:.3} ms (target 1)"
        );
    }
    Ok(())
}

/// Inside `netsplit lab`: the same on a follower's links, while wrk keeps etcd and both cores busy.
fn delays_under_load() -> Result<()> {
    let place = Place::new();
    let bound = place.netsplit("do let x = follower").exits(0).stdout;
    let follower: NodeId = bound.trim().trim_start_matches("let x = ").parse()?;
    let other = NodeId::new(usize::from(follower.index() == 0));
    let mut load = Command::new("sh");
    load.args([WRK_LOAD, "1m"]).stdout(Stdio::null());
    let _load = Running::start(load);
    let set_delay = async |asked| {
        place.netsplit(&format!("do delay {asked}ms x")).exits(0);
        Ok(())
    };
    let sockets = connected(socket_on(other), socket_on(follower))?;
    delays(sockets, set_delay)
        .now_or_never()
        .context("nothing here waits")?
}

fn latency(socket: &UdpSocket) -> Result<f64> {
    let (mut sent, mut control) = ([0; 8], nix::cmsg_space!(TimeSpec));
    let mut parts = [IoSliceMut::new(&mut sent)];
    let message = recvmsg::<()>(
        socket.as_raw_fd(),
        &mut parts,
        Some(&mut control),
        MsgFlags::empty(),
    )?;
    let Some(ControlMessageOwned::ScmTimestampns(arrived)) = message.cmsgs()?.next() else {
        bail!("a packet has no timestamp");
    };
    Ok(millis(arrived.into()) - f64::from_ne_bytes(sent))
}

/// One sender as fast as it can go, through 10 ms of delay.
async fn packets(lab: &mut Lab) -> Result<()> {
    const COUNT: u64 = 1_000_000;
    let (sender, _receiver) = udp_pair(lab)?;
    delay(lab, LINK, 10).await?;
    let started = Instant::now();
    for _ in 0..COUNT {
        sender.send(&[0; 64])?;
    }
    let report = loop {
        let report = lab.relay_report();
        if report.relayed + report.overflowed >= COUNT {
            break report;
        }
        ensure!(
            started.elapsed().as_secs() < 120,
            "packets went missing: {report}"
        );
        thread::sleep(Duration::from_millis(1));
    };
    let rate = report.relayed as f64 / started.elapsed().as_secs_f64();
    println!(
        "relay: {rate:.0} packets/s (target 100000), peak memory {}",
        peak_memory()?
    );
    println!("  {report}");
    Ok(())
}

/// One TCP stream, with 1 ms of delay each way.
async fn bandwidth(lab: &mut Lab) -> Result<()> {
    const MEGABYTES: usize = 1000;
    delay(lab, LINK, 1).await?;
    delay(lab, Link::new(LINK.to, LINK.from), 1).await?;
    let listener = lab.within(LINK.to, || TcpListener::bind((LINK.to.address(), 0)))??;
    let address = listener.local_addr()?;
    let mut sender = lab.within(LINK.from, || TcpStream::connect(address))??;
    let (mut receiver, _) = listener.accept()?;
    let started = Instant::now();
    let mut buffer = vec![0; 1_000_000];
    let data = buffer.clone();
    thread::spawn(move || (0..MEGABYTES).try_for_each(|_| sender.write_all(&data)));
    (0..MEGABYTES).try_for_each(|_| receiver.read_exact(&mut buffer))?;
    let rate = MEGABYTES as f64 * 0.008 / started.elapsed().as_secs_f64();
    println!(
        "relay: {rate:.2} Gbit/s of TCP (target 1), peak memory {}",
        peak_memory()?
    );
    println!("  {}", lab.relay_report());
    Ok(())
}

fn peak_memory() -> Result<String> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    Ok(peak
        .context("no VmHWM in /proc/self/status")?
        .trim()
        .to_owned())
}
