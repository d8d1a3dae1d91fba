//! The programs' logs in a run folder, and the times at which their lines arrived.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::folder::{MAX_FILE_BYTES, refuse_special};

/// The extension of a program's output.
pub const LOG: &str = "log";
/// The extension of the file beside it, whose lines are an offset into the log and the Unix time,
/// in microseconds, at which the bytes from there on arrived.
pub const STAMPS: &str = "stamps";

/// One program's output.
pub struct StoredLog {
    text: Vec<u8>,
    stamps: Vec<(usize, i64)>,
}

/// The logs in `folder`, the smallest first.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let paths = entries.flatten().map(|entry| entry.path());
    let size = |path: &Path| path.symlink_metadata().map_or(0, |file| file.len());
    Ok(paths
        .filter(|path| path.extension().is_some_and(|extension| extension == LOG))
        .sorted_by_cached_key(|path| (size(path), path.clone()))
        .collect())
}

impl StoredLog {
    /// Reads the first 64 MiB of a log, which is more than a run keeps.
    pub fn read(path: &Path) -> Result<StoredLog> {
        let stamps = path.with_extension(STAMPS);
        let stamps = if stamps.exists() {
            read_bytes(&stamps)?
        } else {
            Vec::new()
        };
        let stamp = |line: &str| {
            let (offset, time) = line.strip_suffix('\n')?.split_once(' ')?;
            Some((offset.parse().ok()?, time.trim_end().parse().ok()?))
        };
        let stamps = String::from_utf8_lossy(&stamps);
        Ok(StoredLog {
            text: read_bytes(path)?,
            stamps: stamps.split_inclusive('\n').map_while(stamp).collect(),
        })
    }

    /// Whether the text occurs in it.
    pub fn contains(&self, text: &str) -> bool {
        memchr::memmem::find(&self.text, text.as_bytes()).is_some()
    }

    /// Each line that is not blank, with the Unix time in microseconds at which it began to arrive.
    pub fn lines(&self) -> impl Iterator<Item = (Option<i64>, &[u8])> {
        let (mut start, mut time, mut stamps) = (0, None, self.stamps.iter().peekable());
        let ends = memchr::memchr_iter(b'\n', &self.text).chain([self.text.len()]);
        ends.filter_map(move |end| {
            while let Some((_, arrival)) = stamps.next_if(|(offset, _)| *offset <= start) {
                time = Some(*arrival);
            }
            let line = self.text[start..end].trim_ascii_end();
            start = end + 1;
            (!line.is_empty()).then_some((time, line))
        })
    }
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    refuse_special(path)?;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}
