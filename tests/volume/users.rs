//! Volumes of a user who is not root.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, mknod};
use nix::unistd::Uid;

use crate::isolated::{private_folder, subject, unprivileged_subject};
use crate::mounted::Mounted;
use crate::support::Ended;

const DEVICE: &str = "/dev/fuse";

pub fn first_file_writer() {
    let _isolation = netsplit::lab::isolate().unwrap();
    let volume = Mounted::new();
    fs::write(volume.path("first"), "written").unwrap();
    println!("{}", volume.text("first"));
}

/// The machine's device may be open only to root, so the writer gets a copy that only it can see.
pub fn writer_with_open_device() {
    let (folder, none) = (private_folder(), None::<&str>);
    if Uid::effective().is_root() {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(none, folder.path(), Some("tmpfs"), MsFlags::empty(), none).unwrap();
        let (copy, number) = (
            folder.path().join("fuse"),
            fs::metadata(DEVICE).unwrap().rdev(),
        );
        mknod(&copy, SFlag::S_IFCHR, Mode::empty(), number).unwrap();
        fs::set_permissions(&copy, Permissions::from_mode(0o666)).unwrap();
        mount(Some(&copy), DEVICE, none, MsFlags::MS_BIND, none).unwrap();
    }
    let status = unprivileged_subject("first_file_writer").status();
    assert!(status.unwrap().success());
}

pub fn the_first_file_needs_no_root() {
    let output = subject("writer_with_open_device").output();
    Ended::from(output.unwrap()).exits(0).says("written");
}
