//! What a lab takes from the machine, and what it leaves there.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use netsplit::lab::{self, Config, NodeId};
use nix::mount::{MsFlags, mount};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::lifecycle::enter_own_mounts;
use crate::support::*;

pub fn temporary_files_and_ipc_are_each_nodes_own() {
    in_lab(config(2), async |lab| {
        let tools = tempfile::tempdir_in("/tmp").unwrap();
        fs::set_permissions(&tools, Permissions::from_mode(0o755)).unwrap();
        fs::copy("/bin/echo", tools.path().join("echo")).unwrap();
        let name = format!("{}-own", tools.path().file_name().unwrap().display());
        let files = ["/tmp", "/var/tmp", "/dev/shm"].map(|folder| format!("{folder}/{name}"));
        let list = files.join(" ");
        let look =
            format!("cat {list} 2>/dev/null; tail -n +2 /proc/sysvipc/shm | grep -c ' 54321 '; :");

        run_on(
            lab,
            n(1),
            sh(&format!("echo x | tee {list}; ipcmk -M 54321")),
        )
        .await;
        assert_eq!(run_on(lab, n(1), sh(&look)).await, "x\nx\nx\n1");
        let mut entering = subject("processes::run_on_node");
        entering.args(["-c", &look]);
        assert_eq!(as_guest(lab, entering.into()).await, "x\nx\nx\n1");
        assert_eq!(run_on(lab, n(2), sh(&look)).await, "0");
        assert_eq!(as_guest(lab, sh(&look)).await, "0");

        // As in a wrapper script, no argument is the path.
        let script = format!("{}/echo found", tools.path().display());
        assert_eq!(run_on(lab, n(1), sh(&script)).await, "found");

        let socket = tempfile::Builder::new().make_in("/tmp", |path| UnixListener::bind(path));
        let socket = socket.unwrap();
        let script = format!("test -e {}; echo $?", socket.path().display());
        assert_eq!(run_on(lab, n(1), sh(&script)).await, "1");
        let mut naming = sh(&script);
        naming.arg(socket.path());
        assert_eq!(run_on(lab, n(1), naming).await, "0");
    });
}

pub fn preallocation_can_be_refused() {
    in_lab(config(1), async |lab| {
        let script =
            "fallocate -l 8M $0 || truncate -s 8M $0; fallocate -p -l 4K $0 && stat -c %b $0";
        for refused in [false, true] {
            let mut command = sh(script);
            command.arg(lab::node_dir(NodeId::new(0)).join(refused.to_string()));
            if refused {
                lab::refuse_preallocation(&mut command);
            }
            assert_eq!(run_on(lab, n(1), command).await == "0", refused);
        }
    });
}

pub fn a_new_folder_under_run_outlasts_the_lab() {
    const INSIDE: &str = "LAB_TEST_INSIDE";
    if env::var_os(INSIDE).is_some() {
        let data_dir = Some("/run/data".into());
        return in_lab(
            Config {
                data_dir,
                ..config(1)
            },
            async |_| {
                lab::create_dir_all(Path::new("/run/new/out")).unwrap();
                fs::write("/run/new/out/results", "kept").unwrap();
            },
        );
    }
    enter_own_mounts();
    mount(
        Some("tmpfs"),
        "/run",
        Some("tmpfs"),
        MsFlags::empty(),
        None::<&str>,
    )
    .unwrap();
    let mut run = subject(&env::var(ROLE).unwrap());
    stdout_of(run.env(INSIDE, "1").output().unwrap());
    assert_eq!(fs::read("/run/new/out/results").unwrap(), b"kept");
    assert_eq!(fs::read_dir("/run/data").unwrap().count(), 0);
    assert_eq!(fs::read_dir("/run").unwrap().count(), 2);
}

pub fn a_limit_on_threads_or_descriptors_is_noticed() {
    in_lab(config(1), async |lab| {
        for (resource, name) in [
            (Resource::RLIMIT_NPROC, "threads"),
            (Resource::RLIMIT_NOFILE, "descriptors"),
        ] {
            assert_eq!(lab.exhausted(false), None);
            let (soft, hard) = getrlimit(resource).unwrap();
            setrlimit(resource, 2, hard).unwrap();
            let reason = lab.exhausted(false).expect(name);
            setrlimit(resource, soft, hard).unwrap();
            assert!(reason.contains(name), "{reason}");
        }

        // The limit ends with the node, so only its log tells.
        for (limit, script, name) in [
            ("--nproc=1", "sleep 0 & wait", "threads"),
            ("--nofile=8", "exec paste / / / / / / / /", "descriptors"),
        ] {
            let mut command = piped("prlimit");
            command.args([limit, "sh", "-c", script]);
            let child = lab.spawner().spawn(n(1), command).unwrap().child;
            let log = String::from_utf8(child.wait_with_output().await.unwrap().stderr).unwrap();
            assert_eq!(lab.exhausted(false), None);
            let reason = lab.exhausted_with_log(false, &Vec::from_iter(log.lines()));
            assert!(reason.expect(&log).contains(name), "{log}");
        }
        assert_eq!(lab.exhausted_with_log(false, &["panic: a bug"]), None);
    });
}
