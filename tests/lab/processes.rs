//! Programs on nodes, and the user's own in the lab.

use std::fs::{self, Permissions};
use std::net::UdpSocket;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, process};

use netsplit::lab::{self, Config, Host, NodeId};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Uid;

use crate::support::*;

const N1: NodeId = NodeId::new(0);

/// A script that appends to the file named by `$0`, for ever.
const TICK: &str = "while :; do echo >>$0; sleep 0.01; done";

fn ticks(file: &Path) -> u64 {
    file.metadata().map_or(0, |file| file.len())
}

async fn assert_run(files: &[PathBuf]) {
    for (file, before) in files.iter().map(|file| (file, ticks(file))) {
        eventually(&format!("{file:?} grows"), || ticks(file) > before).await;
    }
}

/// Asserts that `still` do not grow while `running` do.
async fn assert_still(still: &[PathBuf], running: &[PathBuf]) {
    let sizes = || Vec::from_iter(still.iter().map(|file| (file, ticks(file))));
    let before = sizes();
    assert_run(running).await;
    tokio::time::sleep(ms(30)).await;
    assert_eq!(sizes(), before);
}

pub fn signals_reach_every_descendant_and_no_other_program() {
    in_lab(config(1), async |lab| {
        let folder = lab::node_dir(N1);
        let start = |script: &str| {
            let mut command = sh(script);
            command.current_dir(&folder).env("TICK", TICK);
            // Each generation is a new session, and its parent has gone.
            command.env("HOP", r#"echo >>hopping; exec setsid -f sh -c "$HOP""#);
            lab.spawner().spawn(n(1), command).unwrap()
        };
        let mut process = start(
            r#"sh -c "$TICK" child &
            timeout 1h sh -c "$TICK" group &
            setsid -f sh -c "$TICK" daemon
            unshare --user --uts setsid sh -c "$TICK" sandbox &
            sh -c "$HOP"
            wait"#,
        );
        let files =
            ["child", "group", "daemon", "sandbox", "hopping"].map(|name| folder.join(name));
        let neighbour = start(r#"sh -c "$TICK" neighbour"#).handle();
        let other = [folder.join("neighbour")];
        let handle = process.handle();
        for _ in 0..3 {
            assert_run(&files).await;
            handle.pause().await.unwrap();
            assert_still(&files, &other).await;
            handle.resume().await.unwrap();
        }
        handle.kill();
        handle.gone().await;
        assert_still(&files, &other).await;
        assert_eq!(process.child.wait().await.unwrap().code(), None);
        assert!(handle.pause().await.is_err() && handle.resume().await.is_err());

        assert!(
            tokio::time::timeout(ms(20), neighbour.gone())
                .await
                .is_err()
        );
        neighbour.pause().await.unwrap();
        neighbour.kill();
        neighbour.gone().await;
        let living = fs::read_dir("/proc").unwrap().flatten().filter(|entry| {
            entry.file_name().to_str().unwrap().parse::<u32>().is_ok()
                && fs::read(entry.path().join("cmdline")).is_ok_and(|line| !line.is_empty())
        });
        assert_eq!(living.count(), 3, "PID 1, the runner and the forwarder");
    });
}

/// Becomes a shell on n1, as `netsplit on` does.
pub fn run_on_node() {
    lab::act_as_invoker().unwrap();
    lab::enter(N1).unwrap();
    let error = process::Command::new("sh").args(env::args().skip(1)).exec();
    panic!("{error}");
}

pub fn a_hosts_handle_reaches_programs_that_entered_it() {
    in_lab(config(2), async |lab| {
        let file = |name| lab::node_dir(N1).join(name);
        for (host, name) in [(n(1), "spawned"), (n(2), "n2"), (Host::Clients, "adapter")] {
            let mut command = sh(TICK);
            command.arg(file(name));
            lab.spawner().spawn(host, command).unwrap();
        }
        let mut entering = subject("processes::run_on_node");
        entering.args(["-c", TICK]).arg(file("entered"));
        let mut guest = sh(TICK);
        guest.arg(file("guest"));
        let _guests = [entering.into(), guest].map(|mut command| {
            lab.guest(&mut command);
            command.spawn().unwrap()
        });
        let mut running = Vec::from(["spawned", "entered", "adapter", "n2", "guest"].map(file));
        assert_run(&running).await;
        for (host, programs) in [(n(1), 2), (Host::Clients, 1)] {
            let (handle, own) = (
                lab.processes(host).unwrap(),
                Vec::from_iter(running.drain(..programs)),
            );
            handle.pause().await.unwrap();
            assert_still(&own, &running).await;
            handle.resume().await.unwrap();
            assert_run(&own).await;
            handle.kill();
            handle.gone().await;
            assert!(!handle.is_alive().unwrap());
            assert_still(&own, &running).await;
        }
    });
}

pub fn nodes_are_unprivileged_and_files_are_the_invokers() {
    let own = Uid::effective().as_raw();
    let invoker = env::var("SUDO_UID").map_or(own, |uid| uid.parse().unwrap());
    let only_one_user = fs::read_to_string("/proc/self/uid_map")
        .unwrap()
        .trim()
        .ends_with(" 1");
    let node_user = if invoker == 0 && !only_one_user {
        65534
    } else {
        invoker
    };
    umask(Mode::from_bits_truncate(0o077));
    in_lab(config(2), async |lab| {
        let result = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(result.path().metadata().unwrap().uid(), invoker);

        let folder = lab::node_dir(N1);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        fs::write(folder.join("config"), "setting").unwrap();
        let script = format!(
            "cd {} && mkdir data && cp config data && cat data/config",
            folder.display()
        );
        assert_eq!(run_on(lab, n(1), sh(&script)).await, "setting");

        symlink(result.path(), folder.join("own")).unwrap();
        lab.spawner().write_node_file(N1, "own", "first ").unwrap();
        let script = format!("cd {} && echo second >>own && cat own", folder.display());
        assert_eq!(run_on(lab, n(1), sh(&script)).await, "first second");
        assert_eq!(folder.join("own").metadata().unwrap().uid(), node_user);
        assert_eq!(fs::read(result.path()).unwrap(), b"");
        assert!(lab.spawner().write_node_file(N1, "../n2/own", "").is_err());

        for host in [n(2), Host::Clients] {
            assert_eq!(run_on(lab, host, sh("id -u")).await, node_user.to_string());
            let status = run_on(lab, host, sh("cat /proc/self/status")).await;
            assert!(status.contains("CapPrm:\t0000000000000000"), "{status}");
            let devices = run_on(lab, host, sh("ip -brief address show up")).await;
            assert!(
                devices.contains(&format!(" {}/24", host.address())),
                "{devices}"
            );
            assert!(
                devices.contains("127.0.0.1") && !devices.contains("fe80"),
                "{devices}"
            );
        }
        let leads_session = r#"test "$(cut -d' ' -f6 /proc/$$/stat)" = $$ && echo yes"#;
        assert_eq!(run_on(lab, n(1), sh(leads_session)).await, "yes");
        assert_eq!(as_guest(lab, sh("id -u")).await, invoker.to_string());
    });
}

pub fn programs_in_closed_folders_run() {
    const FOLDER: &str = "LAB_TEST_FOLDER";
    let Some(folder) = env::var_os(FOLDER) else {
        // Made out here, so that under sudo it is root's, as /root is.
        let home = tempfile::tempdir().unwrap();
        let bin = home.path().join("cache/bin");
        fs::create_dir_all(&bin).unwrap();
        fs::copy("/bin/echo", bin.join("echo")).unwrap();
        fs::write(
            bin.join("wrapper"),
            "#!/bin/sh\nexec \"${0%/*}/echo\" wrapped \"$@\"\n",
        )
        .unwrap();
        fs::write(home.path().join("secret"), "").unwrap();
        symlink("bin", home.path().join("cache/link")).unwrap();
        for path in [
            home.path(),
            &home.path().join("cache"),
            &bin,
            &bin.join("wrapper"),
        ] {
            fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
        }
        stdout_of(
            subject(&env::var(ROLE).unwrap())
                .env(FOLDER, home.path())
                .output()
                .unwrap(),
        );
        assert_eq!(home.path().metadata().unwrap().mode() & 0o777, 0o700);
        return;
    };
    let home = Path::new(&folder);
    env::set_current_dir(home).unwrap();
    in_lab(
        Config {
            data_dir: Some("cache/data".into()),
            ..config(1)
        },
        async |lab| {
            for (program, expected) in [
                (home.join("cache/bin/echo"), "hello"),
                (home.join("cache/bin/wrapper"), "wrapped hello"),
                (home.join("cache/link/wrapper"), "wrapped hello"),
                ("cache/bin/echo".into(), "hello"),
            ] {
                let mut command = piped(program);
                command.arg("hello");
                assert_eq!(run_on(lab, n(1), command).await, expected);
            }
            let script = format!("touch {}/data", lab::node_dir(N1).display());
            run_on(lab, n(1), sh(&script)).await;
            assert!(
                home.join("secret").exists(),
                "the runner's own view changed"
            );
            let error = lab
                .spawner()
                .spawn(n(1), piped("cache/missing"))
                .unwrap_err();
            assert!(
                format!("{error:#}").contains("cache/missing: No such file"),
                "{error:#}"
            );
        },
    );
}

/// Prints the address of the node that it is told to enter, or why it could not.
pub fn on_node() {
    lab::act_as_invoker().unwrap();
    if let Err(error) = lab::enter(env::args().nth(1).unwrap().parse().unwrap()) {
        println!("{error:#}");
        process::exit(0);
    }
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.connect("n1:9").unwrap();
    println!("{}", socket.local_addr().unwrap().ip());
}

pub fn a_guest_enters_nodes_and_nests_a_lab() {
    let on = |node| {
        let mut command = subject("processes::on_node");
        command.arg(node);
        command
    };
    assert!(stdout_of(on("n1").output().unwrap()).contains("not inside a lab"));
    in_lab(config(2), async |lab| {
        assert_eq!(
            as_guest(lab, on("n2").into()).await,
            n(2).address().to_string()
        );
        assert_eq!(
            as_guest(lab, on("n3").into()).await,
            "this lab has no node n3"
        );

        set(lab, link(1, 2), state!(cut: true)).await;
        let nested = || subject("partitions::probes_agree_with_each_partition");
        as_guest(lab, nested().into()).await;
        stdout_of(nested().output().unwrap());
    });
}
