//! The nodes' folders, and whether the machine has run out of room for them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::NixPath;
use nix::sys::statvfs::statvfs;
use nix::unistd::{chown, mkdtemp};

use super::identity::Account;
use super::{Config, Isolation, NodeId, mounts};

/// etcd reserves its log 64 MB at a time and gives back a reservation that fails.
const FULL_BELOW: u64 = 64_000_000;

pub(super) struct Storage {
    data_dir: Option<PathBuf>,
    earlier_counters: String,
}

pub(super) fn node_dir(node: NodeId) -> PathBuf {
    mounts::private("nodes").join(node.to_string())
}

/// Tells a lab inside this one where the data is, if it is on a disk.
pub(super) fn data_link() -> PathBuf {
    mounts::private("data")
}

impl Storage {
    pub fn new(isolation: &Isolation, config: &Config, owner: Option<Account>) -> Result<Storage> {
        let nodes = mounts::private("nodes");
        mounts::make_dir(&nodes, 0o755)?;
        match &config.data_dir {
            Some(parent) => {
                let folder = make_unique_dir(parent, isolation.enclosing_data.as_deref())
                    .with_context(|| format!("cannot keep data in {}", parent.display()))?;
                isolation.remove_at_exit(&folder)?;
                symlink(&folder, data_link())?;
                give(&folder, owner)?;
                mounts::bind(&folder, &nodes)?;
            }
            // Huge pages make filling and freeing it much faster, where the kernel has them.
            None => mounts::tmpfs(&nodes, "mode=755,size=75%,huge=within_size")
                .or_else(|_| mounts::tmpfs(&nodes, "mode=755,size=75%"))?,
        }
        for folder in (0..config.nodes).map(NodeId::new).map(node_dir) {
            mounts::make_dir(&folder, 0o700)?;
            override_umask(&folder);
            give(&folder, owner)?;
        }
        mounts::make_dir(&super::scratch_dir(), 0o700)?;
        Ok(Storage {
            data_dir: config.data_dir.clone(),
            earlier_counters: counters(),
        })
    }

    pub fn exhausted(&self, by_sigkill: bool) -> Option<String> {
        let free = statvfs(&mounts::private("nodes")).map(|disk| {
            let no_inodes = disk.files() > 0 && disk.files_available() == 0;
            let bytes = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
            if no_inodes { 0 } else { bytes }
        });
        if let Some(free) = free.ok().filter(|&free| free < FULL_BELOW.into()) {
            let place = match &self.data_dir {
                Some(folder) => format!("the disk of {}", folder.display()),
                None => "the memory set aside for the nodes' data".to_owned(),
            };
            return Some(format!("{place} is full ({} MB free)", free / 1_000_000));
        }
        out_of_memory(&self.earlier_counters, &counters()).filter(|_| by_sigkill)
    }
}

/// An enclosing lab kills our PID 1 with its own end, so our folder goes inside the one it removes.
fn make_unique_dir(parent: &Path, enclosing: Option<&Path>) -> Result<PathBuf> {
    fs::create_dir_all(parent)?;
    let parent = parent.canonicalize()?;
    let enclosing = enclosing.filter(|folder| folder.starts_with(&parent));
    Ok(mkdtemp(
        &enclosing.unwrap_or(&parent).join("netsplit-XXXXXX"),
    )?)
}

fn give(folder: &Path, owner: Option<Account>) -> Result<()> {
    let Some(owner) = owner else { return Ok(()) };
    chown(folder, Some(owner.uid), Some(owner.gid))
        .with_context(|| format!("cannot give {} to the nodes' user", folder.display()))
}

/// Sets a default ACL of rwxr-xr-x, so that a node can read what root writes under umask 077.
fn override_umask(folder: &Path) {
    const VERSION: u32 = 2;
    const OWNER_GROUP_OTHER: [(u16, u16); 3] = [(0x01, 0o7), (0x04, 0o5), (0x20, 0o5)];
    let mut acl = VERSION.to_le_bytes().to_vec();
    for (tag, access) in OWNER_GROUP_OTHER {
        acl.extend(
            [tag, access, u16::MAX, u16::MAX]
                .map(u16::to_le_bytes)
                .as_flattened(),
        );
    }
    let name = c"system.posix_acl_default";
    // A filesystem without ACLs refuses, and then the umask decides.
    // SAFETY: both strings end in NUL, and the length is the buffer's.
    let _ = folder.with_nix_path(|path| unsafe {
        libc::setxattr(
            path.as_ptr(),
            name.as_ptr(),
            acl.as_ptr().cast(),
            acl.len(),
            0,
        )
    });
}

fn counters() -> String {
    fs::read_to_string("/proc/vmstat").unwrap_or_default()
}

/// The counter is the whole machine's, and includes kills within a memory cgroup.
fn out_of_memory(before: &str, after: &str) -> Option<String> {
    let [before, after] = [before, after].map(|counters| {
        let count = |line: &str| line.strip_prefix("oom_kill ")?.parse::<u64>().ok();
        counters.lines().find_map(count)
    });
    (after? > before?)
        .then(|| "this machine ran out of memory, and the kernel killed a process".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rise_in_this_kernels_oom_counter_is_noticed() {
        let now = counters();
        let later = now.replace("\noom_kill ", "\noom_kill 1");
        assert!(out_of_memory(&now, &later).is_some());
        assert_eq!(out_of_memory(&now, &now), None);
    }
}
