//! A sliding window of text, so that a file of any size is read in a few megabytes.

use std::io::Read;

use super::{EventError, ReadError};

/// The most text that one event may take.
pub const MAX_EVENT_BYTES: usize = 1 << 20;

pub(super) struct Source<'a> {
    reader: &'a mut dyn Read,
    /// Read but not yet text: the start of a character that the next read completes.
    bytes: Vec<u8>,
    text: String,
    at: usize,
    lines_dropped: usize,
    exhausted: bool,
}

fn line_ends(text: &str) -> usize {
    let bytes = text.as_bytes();
    let bare = |&at: &usize| bytes.get(at + 1) != Some(&b'\n');
    memchr::memchr_iter(b'\n', bytes).count()
        + memchr::memchr_iter(b'\r', bytes).filter(bare).count()
}

impl<'a> Source<'a> {
    pub fn new(reader: &'a mut dyn Read) -> Result<Self, ReadError> {
        let (bytes, text) = Default::default();
        let mut source = Source {
            reader,
            bytes,
            text,
            at: 0,
            lines_dropped: 0,
            exhausted: false,
        };
        source.advance(0)?;
        source.eat('\u{feff}')?;
        Ok(source)
    }

    /// The unread text, up to the most that an event may take. Empty only at the end.
    pub fn rest(&self) -> &str {
        let mut end = self.text.len().min(self.at + MAX_EVENT_BYTES);
        while !self.text.is_char_boundary(end) {
            end -= 1;
        }
        &self.text[self.at..end]
    }

    /// Whether [`Source::rest`] runs to the end of the input.
    pub fn sees_end(&self) -> bool {
        self.exhausted && self.text.len() - self.at <= MAX_EVENT_BYTES
    }

    #[inline]
    pub fn advance(&mut self, length: usize) -> Result<(), ReadError> {
        self.at += length;
        while !self.exhausted && self.text.len() - self.at <= MAX_EVENT_BYTES {
            self.refill()?;
        }
        Ok(())
    }

    #[cold]
    fn refill(&mut self) -> Result<(), ReadError> {
        // A CR stays with the LF that may follow it.
        let dropped = self.at - usize::from(self.text[..self.at].ends_with('\r'));
        self.lines_dropped += line_ends(&self.text[..dropped]);
        self.text.drain(..dropped);
        self.at -= dropped;
        let mut chunk = (&mut self.reader).take(MAX_EVENT_BYTES as u64);
        self.exhausted = chunk.read_to_end(&mut self.bytes)? == 0;
        let text = match str::from_utf8(&self.bytes) {
            Ok(text) => text,
            Err(error) => {
                let valid = self
                    .bytes
                    .utf8_chunks()
                    .next()
                    .map_or("", |chunk| chunk.valid());
                if error.error_len().is_some() {
                    let line = self.lines_dropped + line_ends(&self.text) + line_ends(valid) + 1;
                    let problem = EventError("the text is not UTF-8".to_owned());
                    return Err(ReadError::Line { line, problem });
                }
                valid
            }
        };
        self.text.push_str(text);
        self.bytes.drain(..text.len());
        Ok(())
    }

    pub fn eat(&mut self, c: char) -> Result<bool, ReadError> {
        let found = self.text[self.at..].starts_with(c);
        self.advance(if found { c.len_utf8() } else { 0 })?;
        Ok(found)
    }

    /// Skips what may stand between events: white space, commas and `;` comments.
    #[inline]
    pub fn skip_blank(&mut self) -> Result<(), ReadError> {
        loop {
            let rest = &self.text[self.at..];
            let length = match rest.as_bytes().first() {
                Some(b' ' | b'\t' | b'\r' | b'\n' | b',') => 1,
                Some(b';') => self.line()?.len(),
                Some(0xc2..) => match rest.chars().next() {
                    Some(c) if c.is_whitespace() || c == '\u{feff}' => c.len_utf8(),
                    _ => return Ok(()),
                },
                _ => return Ok(()),
            };
            self.advance(length)?;
        }
    }

    /// The rest of the current line, without its end.
    pub fn line(&self) -> Result<&str, ReadError> {
        let rest = self.rest();
        match memchr::memchr2(b'\n', b'\r', rest.as_bytes()) {
            Some(end) => Ok(&rest[..end]),
            None if self.sees_end() => Ok(rest),
            None => Err(self.too_long()),
        }
    }

    pub fn line_number(&self) -> usize {
        self.lines_dropped + line_ends(&self.text[..self.at]) + 1
    }

    pub fn error(&self, problem: EventError) -> ReadError {
        ReadError::Line {
            line: self.line_number(),
            problem,
        }
    }

    fn too_long(&self) -> ReadError {
        self.error(EventError(format!(
            "no event or line may exceed {MAX_EVENT_BYTES} bytes"
        )))
    }

    /// Judges an event that does not end. A crash can be the cause only if the input stops within
    /// a line, and the event has swallowed no other.
    pub fn unfinished(&self) -> Result<String, ReadError> {
        if !self.sees_end() {
            return Err(self.too_long());
        }
        let rest = self.rest().trim_end_matches([' ', '\t']);
        let events = rest.matches(":process").count() + rest.matches("\"process\"").count();
        let mut later_lines = rest.split(['\n', '\r']).skip(1);
        let swallows = events > 1 || later_lines.any(|line| line.trim_start().starts_with('{'));
        if rest.ends_with(['\n', '\r']) || swallows {
            return Err(self.error(EventError(
                "the event that begins here never ends".to_owned(),
            )));
        }
        Ok(format!(
            "line {} is cut short and was left out",
            self.line_number()
        ))
    }
}
