//! A program's output, kept within a size.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{PipeWriter, Write};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::task::{JoinHandle, spawn_local};

const HEAD_BYTES: usize = 16 << 20;
const TAIL_BYTES: usize = 64 << 10;
const LINES_SHOWN: usize = 12;
const LINE_CHARS_SHOWN: usize = 300;

/// A log file that keeps the first 16 MiB and the last 64 KiB of what it is given.
#[derive(Clone)]
pub(super) struct Log(Rc<RefCell<Content>>);

struct Content {
    file: File,
    seen: usize,
    written: usize,
    tail: VecDeque<u8>,
}

impl Log {
    pub(super) fn new(file: File) -> Log {
        Log(Rc::new(RefCell::new(Content {
            file,
            seen: 0,
            written: 0,
            tail: VecDeque::new(),
        })))
    }

    /// A pipe into the log, and the task that ends when all who hold the pipe have closed it.
    pub(super) fn pipe(&self) -> Result<(PipeWriter, JoinHandle<()>)> {
        let (reader, writer) = std::io::pipe()?;
        let (mut reader, log) = (pipe::Receiver::from_owned_fd(reader.into())?, self.clone());
        let drain = spawn_local(async move {
            let mut chunk = Vec::with_capacity(TAIL_BYTES);
            while let Ok(1..) = reader.read_buf(&mut chunk).await {
                let is_flood = log.0.borrow_mut().append(&chunk);
                chunk.clear();
                // A flood must not take the clients' turn on this thread.
                if is_flood {
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
            }
        });
        Ok((writer, drain))
    }

    pub(super) fn last_lines(&self) -> Vec<String> {
        let mut content = self.0.borrow_mut();
        let text = String::from_utf8_lossy(content.tail.make_contiguous());
        let lines: Vec<_> = text
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        let shown = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
        shown
            .iter()
            .map(|line| line.chars().take(LINE_CHARS_SHOWN).collect())
            .collect()
    }

    /// Writes the tail of a log that outgrew its file.
    pub(super) fn finish(&self) {
        let Content {
            file,
            seen,
            written,
            tail,
        } = &mut *self.0.borrow_mut();
        let unwritten = *seen - *written;
        let kept = unwritten.min(tail.len());
        if unwritten > kept {
            let _ = writeln!(
                file,
                "\n[netsplit left out {} bytes here]",
                unwritten - kept
            );
        }
        let start = tail.len() - kept;
        let _ = file.write_all(&tail.make_contiguous()[start..]);
        *written = *seen;
    }
}

impl Content {
    /// Returns whether the file is past its size.
    fn append(&mut self, chunk: &[u8]) -> bool {
        let is_full = self.seen >= HEAD_BYTES;
        self.seen += chunk.len();
        if !is_full {
            // A full disk is reported through the history, which lies beside this file.
            let _ = self.file.write_all(chunk);
            self.written = self.seen;
        }
        self.tail.extend(chunk);
        self.tail
            .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        is_full
    }
}
