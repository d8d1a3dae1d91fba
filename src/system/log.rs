//! A program's output, kept within a size, with the time at which each line arrived.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{PipeWriter, Write};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::plan::Phrase;

const HEAD_BYTES: usize = 16 << 20;
const TAIL_BYTES: usize = 64 << 10;
const LINES_SHOWN: usize = 12;
const LINE_CHARS_SHOWN: usize = 300;

/// What programs print when they give up. A dump of stacks or registers follows, and ends the log.
const FATAL_MARKS: &[&str] = &[
    "flag provided but not defined",
    "error verifying flags",
    " for flag -",
    "panic: ",
    "fatal error: ",
    "runtime: failed to create",
    "pthread_create failed",
    "\"level\":\"fatal\"",
    "\"level\":\"panic\"",
    " C | ",
    "FATAL",
    "PANIC",
    "Exception in thread",
    "panicked at",
    "SIGSEGV",
    "SIGABRT",
];
/// A program that outlives a fatal line by this long did not die of it.
const FATAL_WITHIN: Duration = Duration::from_secs(3);

/// A line that comes this soon after another shares its stamp.
const STAMP_RESOLUTION: Duration = Duration::from_micros(100);

/// The time of day at a moment. All times count from one reading of the wall clock, so they keep
/// their distances even if that clock is set meanwhile.
pub fn wall_time(moment: Instant) -> Timestamp {
    static ANCHOR: LazyLock<(Instant, Timestamp)> =
        LazyLock::new(|| (Instant::now(), Timestamp::now()));
    let (then, wall) = *ANCHOR;
    wall + moment.duration_since(then) - then.duration_since(moment)
}

/// Logs are read on a thread of their own, so that a line's stamp never waits for the clients.
fn log_thread() -> Result<&'static Handle> {
    static THREAD: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(handle)
    });
    (THREAD.as_ref()).map_err(|error| anyhow!("cannot start the thread for logs: {error}"))
}

/// A log file that keeps the first 16 MiB and the last 64 KiB of what it is given.
#[derive(Clone)]
pub struct Log(Arc<Mutex<Content>>);

struct Content {
    file: File,
    stamps: File,
    seen: usize,
    written: usize,
    tail: VecDeque<u8>,
    /// When the bytes from each offset on arrived, for those that are not in the file yet.
    arrivals: VecDeque<(usize, Instant)>,
    last_stamp: Option<Instant>,
    /// When the latest run of fatal lines began, and the output from its first line on.
    fatal: Option<(Instant, Vec<u8>)>,
    /// The offset of the first line that a wait may still find.
    unread: usize,
    awaited: Option<(Phrase, oneshot::Sender<usize>)>,
}

impl Log {
    /// A log that writes to `file`. Each line of `stamps` gets an offset into that file, and the
    /// Unix time in microseconds at which the bytes from there on arrived.
    pub fn new(file: File, stamps: File) -> Log {
        Log(Arc::new(Mutex::new(Content {
            file,
            stamps,
            seen: 0,
            written: 0,
            tail: VecDeque::new(),
            arrivals: VecDeque::new(),
            last_stamp: None,
            fatal: None,
            unread: 0,
            awaited: None,
        })))
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A pipe into the log, and the task that ends when all who hold the pipe have closed it.
    pub fn pipe(&self) -> Result<(PipeWriter, JoinHandle<()>)> {
        let _on_its_thread = log_thread()?.enter();
        let (reader, writer) = std::io::pipe()?;
        let (mut reader, log) = (pipe::Receiver::from_owned_fd(reader.into())?, self.clone());
        let drain = tokio::spawn(async move {
            let mut chunk = Vec::with_capacity(TAIL_BYTES);
            while let Ok(1..) = reader.read_buf(&mut chunk).await {
                let is_flood = log.content().append(&chunk, Instant::now());
                chunk.clear();
                // A flood must not take a whole core from the cluster.
                if is_flood {
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
            }
        });
        Ok((writer, drain))
    }

    /// Hides the lines so far from [`Log::await_line`].
    pub fn skip_lines(&self) {
        let mut content = self.content();
        content.unread = content.seen;
    }

    /// Returns at the first unread line that has the phrase, and leaves the later ones unread. It
    /// looks back over the last 64 KiB at most. Only one wait can be under way.
    pub async fn await_line(&self, phrase: &Phrase) {
        let (sender, receiver) = oneshot::channel();
        {
            let mut content = self.content();
            content.awaited = Some((phrase.clone(), sender));
            let unread = content.unread;
            content.search_from(unread);
        }
        if let Ok(end) = receiver.await {
            self.content().unread = end;
        }
    }

    /// The last lines, under a heading with this name for the log.
    pub fn quote_end(&self, name: &str) -> String {
        quote(name, "ends", &self.last_lines())
    }

    pub(super) fn last_lines(&self) -> Vec<String> {
        last_lines(self.content().tail.make_contiguous())
    }

    /// The lines from the first panic or fatal line on, if the program has just printed one.
    pub(super) fn fatal_lines(&self) -> Option<Vec<String>> {
        let (_, output) = self
            .content()
            .fatal
            .take()
            .filter(|(at, _)| at.elapsed() < FATAL_WITHIN)?;
        Some(shown_lines(&output).into_iter().take(LINES_SHOWN).collect())
    }

    /// Writes the tail of a log that outgrew its file.
    pub fn finish(&self) {
        let content = &mut *self.content();
        let unwritten = content.seen - content.written;
        let kept = unwritten.min(content.tail.len());
        let notice = match unwritten - kept {
            0 => String::new(),
            lost => format!("\n[netsplit left out {lost} bytes here]\n"),
        };
        for (offset, time) in std::mem::take(&mut content.arrivals) {
            let into_tail = offset.saturating_sub(content.seen - kept);
            content.stamp(content.written + notice.len() + into_tail, time);
        }
        let tail = content.tail.make_contiguous();
        let _ = (content.file).write_all(&[notice.as_bytes(), &tail[tail.len() - kept..]].concat());
        content.written = content.seen;
    }
}

impl Content {
    fn stamp(&mut self, offset: usize, time: Instant) {
        if (self.last_stamp).is_none_or(|last| time - last >= STAMP_RESOLUTION) {
            let line = format!("{offset} {}\n", wall_time(time).as_microsecond());
            let _ = self.stamps.write_all(line.as_bytes());
            self.last_stamp = Some(time);
        }
    }

    /// Returns whether the file is past its size.
    fn append(&mut self, chunk: &[u8], now: Instant) -> bool {
        let (offset, is_full) = (self.seen, self.seen >= HEAD_BYTES);
        self.seen += chunk.len();
        if is_full {
            self.arrivals.push_back((offset, now));
            while (self.arrivals.get(1)).is_some_and(|(next, _)| next + TAIL_BYTES <= self.seen) {
                self.arrivals.pop_front();
            }
        } else {
            // A full disk is reported through the history, which lies beside this file.
            let _ = self.file.write_all(chunk);
            self.stamp(offset, now);
            self.written = self.seen;
        }
        self.note_fatal(chunk);
        self.tail.extend(chunk);
        self.search_new_lines(offset);
        self.tail
            .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        is_full
    }

    /// The line that goes on at `offset` may have begun in an earlier chunk.
    fn search_new_lines(&mut self, offset: usize) {
        self.awaited.take_if(|(_, waiter)| waiter.is_closed());
        if self.awaited.is_some() {
            let earlier = self.tail.iter().rev().skip(self.seen - offset);
            let begun = earlier.take_while(|byte| **byte != b'\n').count();
            self.search_from((offset - begun).max(self.unread));
        }
    }

    /// Tells the waiter where its line ends, if that line has come.
    fn search_from(&mut self, offset: usize) {
        let tail = &*self.tail.make_contiguous();
        let text = &tail[tail.len().saturating_sub(self.seen - offset)..];
        let mut end = self.seen - text.len();
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            end += line.len();
            if let Some((_, waiter)) = self.awaited.take_if(|(phrase, _)| phrase.is_in(line)) {
                let _ = waiter.send(end);
                return;
            }
        }
    }

    fn note_fatal(&mut self, chunk: &[u8]) {
        self.fatal.take_if(|(at, _)| at.elapsed() >= FATAL_WITHIN);
        if let Some((_, output)) = &mut self.fatal {
            output.extend(chunk.iter().take(TAIL_BYTES.saturating_sub(output.len())));
        } else if let Some(at) = FATAL_MARKS
            .iter()
            .filter_map(|mark| memchr::memmem::find(chunk, mark.as_bytes()))
            .min()
        {
            let line = memchr::memrchr(b'\n', &chunk[..at]).map_or(0, |end| end + 1);
            self.fatal = Some((Instant::now(), chunk[line..].to_vec()));
        }
    }
}

pub(super) fn last_lines(output: &[u8]) -> Vec<String> {
    let mut lines = shown_lines(output);
    lines.split_off(lines.len().saturating_sub(LINES_SHOWN))
}

fn shown_lines(output: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(output);
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    lines
        .map(|line| line.chars().take(LINE_CHARS_SHOWN).collect())
        .collect()
}

pub(super) fn quote(name: &str, verb: &str, lines: &[String]) -> String {
    match lines {
        [] => format!("\n{name} is empty."),
        _ => format!("\n{name} {verb}:\n  {}", lines.join("\n  ")),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_awaited_line_may_come_in_pieces_and_amid_a_flood() {
        let file = || tempfile::tempfile().unwrap();
        let log = Log::new(file(), file());
        let print = |text: &str| log.content().append(text.as_bytes(), Instant::now());
        let phrase = Phrase::new("saved snapshot".into()).unwrap();
        let mut wait = Box::pin(log.await_line(&phrase));
        for piece in ["saved\nsnapshot\n", "I | Saved sn"] {
            print(piece);
            assert_eq!(wait.as_mut().now_or_never(), None);
        }
        print(&format!("apshot 7\n{}", "noise\n".repeat(TAIL_BYTES)));
        assert_eq!(wait.now_or_never(), Some(()));
    }
}
