//! The controls of a mounted volume.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fuser::FileType;
use nix::mount::{MntFlags, umount2};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::calls::{CallCount, CrashPoint, DiskError, Firing, Loss, Selection};
use super::disk::{Disk, Effects, Speed, State};
use super::server;
use super::tree::{NewFile, Tree};

/// Fails, with what to type, if this user may not use FUSE.
pub fn require() -> Result<()> {
    server::open_device().map(drop)
}

/// A mounted volume. It is unmounted when dropped.
pub struct Volume {
    disk: Arc<Disk>,
    folder: PathBuf,
}

impl Volume {
    /// Covers `folder` with an empty volume of the same owner and mode, which holds at most
    /// `capacity` bytes. The caller must have a mount namespace of its own.
    pub fn mount(folder: &Path, capacity: u64) -> Result<Volume> {
        let covered = folder.metadata().context(folder.display().to_string())?;
        let root = NewFile {
            kind: FileType::Directory,
            permissions: (covered.mode() & 0o7777) as u16,
            uid: covered.uid(),
            gid: covered.gid(),
        };
        let disk = Arc::new(Disk::new(Tree::new(&root, capacity)));
        server::start(disk.clone(), folder)?;
        let folder = folder.to_owned();
        let volume = Volume { disk, folder };
        // Until the kernel has asked, it takes the root for user 0's. A user namespace may have no
        // such user, and then nothing could be created in it.
        (volume.folder.metadata()).context("the new volume does not answer")?;
        Ok(volume)
    }

    /// Makes all that has been written durable.
    pub fn sync_everything(&self) {
        let tree = &mut self.disk.lock().tree;
        tree.change_all(|contents| contents.sync());
    }

    /// From now on nothing changes, and a call that would change something waits until its caller
    /// is killed. If the power is already off, this only changes what is to be lost.
    pub fn cut_power(&self, loss: Loss) {
        self.disk.change(|state| state.outage = Some(loss));
    }

    pub fn has_power(&self) -> bool {
        self.disk.lock().outage.is_none()
    }

    /// Ends a power loss, if there is one. The processes that used the volume must have been
    /// killed, and the calls in which they still wait take no effect.
    /// Returns how many bytes were lost, in whole sectors.
    pub fn restore_power(&self) -> u64 {
        self.disk.change(|state| {
            let mut tear = match state.end_outage() {
                None => return 0,
                Some(Loss::Whole) => None,
                Some(Loss::Torn { seed }) => Some(ChaCha8Rng::seed_from_u64(seed)),
            };
            let (tree, mut lost) = (&mut state.tree, 0);
            tree.change_all(|contents| lost += contents.lose_unsynced(tear.as_mut()));
            lost
        })
    }

    /// Applies to syncs that are already waiting too. A sync of its own proves the change.
    pub fn set_speed(&self, speed: Speed) -> Result<()> {
        let probes = self.disk.change(|state| {
            state.speed = speed;
            state.probes
        });
        if speed != Speed::Normal {
            File::open(&self.folder)?.sync_all()?;
            ensure!(
                self.disk.lock().probes > probes,
                "a sync in {} was not delayed",
                self.folder.display()
            );
        }
        Ok(())
    }

    /// Fails these calls, which then have no effect. Returns a number for this error.
    pub fn fail(&self, error: DiskError, selection: Selection) -> u64 {
        let state = &mut *self.disk.lock();
        state.last_error += 1;
        state.errors.push((state.last_error, error, selection));
        state.last_error
    }

    /// The numbers of the errors that calls have met since the last time that this was asked.
    pub fn take_errors_met(&self) -> BTreeSet<u64> {
        std::mem::take(&mut self.disk.lock().errors_met)
    }

    pub fn stop_failing(&self) {
        self.disk.lock().errors.clear();
    }

    /// Replaces any crash point that has not fired.
    pub fn arm(&self, point: CrashPoint) {
        let mut state = self.disk.lock();
        state.disarm();
        state.crash_point = Some(point);
    }

    /// Removes any crash point that has not fired.
    pub fn disarm(&self) {
        self.disk.lock().disarm();
    }

    /// Lets calls go on that crash points have stalled.
    pub fn end_stalls(&self) {
        self.disk.change(State::end_stalls);
    }

    /// Where the crash point fired, if it has since the last time that this was asked.
    ///
    /// It must be polled, because the volume's threads cannot wake a task.
    pub fn take_firing(&self) -> Option<Firing> {
        self.disk.lock().firing.take()
    }

    /// The calls that have been made since the last [`Volume::forget_calls`].
    pub fn calls(&self) -> Vec<CallCount> {
        let state = self.disk.lock();
        let counts = state.counts.iter();
        counts
            .map(|((call, files), &count)| CallCount {
                call: *call,
                files: files.clone(),
                count,
            })
            .collect()
    }

    pub fn forget_calls(&self) {
        self.disk.lock().counts.clear();
    }

    pub fn effects(&self) -> Effects {
        self.disk.lock().effects
    }

    /// How many calls are waiting for the disk now.
    pub fn waiting_calls(&self) -> usize {
        self.disk.lock().parked()
    }

    /// The bytes of memory that the files take.
    pub fn memory(&self) -> u64 {
        self.disk.lock().tree.memory
    }

    /// The bytes that may still be written.
    pub fn free(&self) -> u64 {
        let tree = &self.disk.lock().tree;
        tree.capacity.saturating_sub(tree.memory)
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        self.disk.change(|state| state.is_closed = true);
        let _ = umount2(&self.folder, MntFlags::MNT_DETACH);
    }
}
