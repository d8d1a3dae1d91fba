//! The lab's own view of the filesystem.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use super::identity::Account;

const NONE: Option<&str> = None;

/// The most entries of one closed folder that are shown beside a program.
const MAX_SIBLINGS: usize = 256;

/// A path in the folder that exists only inside the lab.
pub(super) fn private(name: &str) -> PathBuf {
    Path::new("/run/netsplit").join(name)
}

/// Where `/` is shared, as under systemd, a mount would otherwise appear on the host too.
pub(super) fn stop_propagation() -> Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)
        .context("cannot make mounts private")
}

pub(super) fn mount_proc() -> Result<()> {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, NONE).context("cannot mount /proc")
}

/// Adds the private folder to a copy of `/run`, since even a mount point would be a trace.
pub(super) fn mount_private_folder() -> Result<()> {
    let run = Path::new("/run");
    // nscd would answer for the host's /etc/hosts, and `netsplit` is an enclosing lab's.
    let kept = entries(run).filter(|name| name != "nscd" && name != "netsplit");
    cover(run, kept.collect()).context("cannot mount a private /run")?;
    make_dir(&private(""), 0o755)
}

/// Makes a folder with exactly this mode, whatever the umask.
pub(super) fn make_dir(path: &Path, mode: u32) -> Result<()> {
    fs::create_dir(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot make {}", path.display()))
}

pub(super) fn tmpfs(target: &Path, options: &str) -> Result<()> {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(Some("tmpfs"), target, Some("tmpfs"), flags, Some(options))
        .with_context(|| format!("cannot mount a tmpfs on {}", target.display()))
}

pub(super) fn bind(source: &Path, target: &Path) -> Result<()> {
    let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
    mount(Some(source), target, NONE, flags, NONE)
        .with_context(|| format!("cannot mount on {}", target.display()))
}

fn entries(folder: &Path) -> impl Iterator<Item = OsString> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name())
}

/// Replaces a folder by one that anyone may search and that has only the named entries.
fn cover(folder: &Path, names: BTreeSet<OsString>) -> Result<()> {
    let original = File::open(folder)?;
    let beneath = PathBuf::from(format!("/proc/self/fd/{}", original.as_raw_fd()));
    tmpfs(folder, "mode=755")?;
    for name in names {
        let (source, target) = (beneath.join(&name), folder.join(&name));
        let shown = show(&source, &target);
        // Others may remove entries at any moment.
        if shown.is_err() && source.exists() {
            return shown;
        }
    }
    Ok(())
}

fn show(source: &Path, target: &Path) -> Result<()> {
    let metadata = source.symlink_metadata()?;
    if metadata.is_symlink() {
        return Ok(symlink(fs::read_link(source)?, target)?);
    } else if metadata.is_dir() {
        fs::create_dir(target)?;
    } else {
        File::create(target)?;
    }
    bind(source, target)
}

/// A mount namespace in which `account` can run `program` and reach `paths`, unless it already can.
///
/// Each closed folder on the way is covered by an open one that shows only the next step, or, in
/// a file's own folder, its siblings too, which a wrapper script may need.
pub(super) fn view_for(
    account: Account,
    program: &Path,
    paths: &[PathBuf],
) -> Result<Option<File>> {
    let mut closed = BTreeMap::<PathBuf, BTreeSet<OsString>>::new();
    for path in paths.iter().map(PathBuf::as_path).chain([program]) {
        for step in std::path::absolute(path)?
            .ancestors()
            .chain(path.canonicalize()?.ancestors())
        {
            let (Some(folder), Some(name)) = (step.parent(), step.file_name()) else {
                continue;
            };
            if !permits(&folder.metadata()?, account, 0o1) {
                let shown = closed.entry(folder.canonicalize()?).or_default();
                shown.insert(name.to_owned());
                if step.is_file() {
                    shown.extend(entries(folder).take(MAX_SIBLINGS));
                }
            }
        }
    }
    let metadata = program.metadata()?;
    let needs_copy = metadata.mode() & 0o111 != 0 && !permits(&metadata, account, 0o5);
    if closed.is_empty() && !needs_copy {
        return Ok(None);
    }
    let program = program.canonicalize()?;
    let build = || {
        unshare(CloneFlags::CLONE_NEWNS)?;
        // Sorted, so a folder is covered before those inside it.
        for (folder, names) in closed {
            cover(&folder, names)?;
        }
        if needs_copy {
            let copy = private(&format!("program-{}-{}", metadata.dev(), metadata.ino()));
            if !copy.exists() {
                fs::copy(&program, &copy)?;
                fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
            }
            bind(&copy, &program)?;
        }
        Ok(Some(File::open("/proc/thread-self/ns/mnt")?))
    };
    super::namespace::on_spare_thread(build)
}

fn permits(metadata: &Metadata, account: Account, access: u32) -> bool {
    let shift = if metadata.uid() == account.uid.as_raw() {
        6
    } else if metadata.gid() == account.gid.as_raw() {
        3
    } else {
        0
    };
    (metadata.mode() >> shift) & access == access
}
