//! What the parsers of JSON and EDN have in common.
//!
//! Both write values straight into a [`Draft`], and pass over the fields that netsplit ignores.
//! General parsers build a tree, round numbers, or refuse what Clojure prints.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::history::draft::Draft;
use crate::history::error::EventError;
use crate::history::values::Values;

/// How deeply brackets may nest in text that is passed over.
const MAX_SKIPPED_DEPTH: usize = 1024;

/// Why a parser stopped.
#[derive(Debug)]
pub(super) enum Stop {
    /// The text ends first, and more of it might make it whole.
    End,
    /// Boxed, so that results fit in registers.
    Refused(Box<EventError>),
}

impl From<EventError> for Stop {
    #[cold]
    fn from(problem: EventError) -> Self {
        Stop::Refused(Box::new(problem))
    }
}

pub(super) type Parsed<T> = Result<T, Stop>;

/// The value of a field that is only a number or a word to netsplit.
pub(super) enum Atom<'a> {
    Nil,
    Whole(u64),
    /// The content of a string or keyword, or anything else as it was written.
    Text(Cow<'a, str>),
}

/// What stands before the name of a field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum After {
    Start,
    Field,
    /// A field that is ignored or only shown, and so may hold anything.
    AnyText,
}

/// A parser of maps. Each of `atom`, `value` and `skip` consumes one value.
pub(super) trait Syntax<'a> {
    /// How many bytes after a name are looked at to find its end.
    const NAME_LOOKAHEAD: usize;

    fn new(text: &'a str) -> Self;
    fn cursor(&mut self) -> &mut Cursor<'a>;
    fn open_map(&mut self) -> Parsed<()>;
    /// The name of the next field, or `None` after consuming the end of the map.
    fn name(&mut self, after: After) -> Parsed<Option<Cow<'a, str>>>;
    fn atom(&mut self) -> Parsed<Atom<'a>>;
    fn value(&mut self, draft: &mut Draft, values: &mut Values) -> Parsed<()>;
    fn skip(&mut self) -> Parsed<()>;
}

/// A position in some text.
pub(super) struct Cursor<'a> {
    pub text: &'a str,
    pub at: usize,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    #[inline(always)]
    pub fn peek(&self) -> Parsed<u8> {
        match self.text.as_bytes().get(self.at) {
            Some(&byte) => Ok(byte),
            None => Err(Stop::End),
        }
    }

    #[inline(always)]
    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    /// Consumes `word`, if what follows `ends` it.
    #[inline(always)]
    pub fn eat<const N: usize>(&mut self, word: &[u8; N], ends: impl Fn(u8) -> bool) -> bool {
        let found = matches!(self.bytes().split_first_chunk(), Some((start, [next, ..])) if start == word && ends(*next));
        self.at += if found { N } else { 0 };
        found
    }

    /// Consumes a number, if it is up to 19 digits with no leading zero and what follows `ends` it.
    /// Most of a history is such numbers.
    #[inline(always)]
    pub fn whole(&mut self, ends: impl Fn(u8) -> bool) -> Option<u64> {
        let (bytes, mut number, mut end) = (self.text.as_bytes(), 0u64, self.at);
        while let digit @ 0..=9 = bytes.get(end)?.wrapping_sub(b'0') {
            number = number.wrapping_mul(10).wrapping_add(digit.into());
            end += 1;
        }
        let length = end - self.at;
        let is_plain = length == 1 || (2..=19).contains(&length) && bytes[self.at] != b'0';
        (is_plain && ends(bytes[end])).then(|| {
            self.at = end;
            number
        })
    }
}

/// The brackets that are open in text that is passed over. They must match, or a damaged event
/// could swallow the next.
#[derive(Default)]
pub(super) struct Brackets(SmallVec<u8, 16>);

impl Brackets {
    pub fn open(&mut self, closer: u8) -> Parsed<()> {
        if self.0.len() == MAX_SKIPPED_DEPTH {
            return Err(EventError::too_deep().into());
        }
        self.0.push(closer);
        Ok(())
    }

    pub fn close(&mut self, closer: u8) -> bool {
        self.0.pop() == Some(closer)
    }

    pub fn are_closed(&self) -> bool {
        self.0.is_empty()
    }
}

/// The content of a string, given without its quotes. `None` if an escape is unknown or broken.
#[inline]
pub(super) fn unescape(text: &str) -> Option<Cow<'_, str>> {
    if !text.contains('\\') {
        return Some(text.into());
    }
    // An escape gives one UTF-16 unit, which may be half of a character.
    let (mut units, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (unit, length) = match *escape.as_bytes().first()? {
            b'u' => {
                let hex = escape.get(1..5).filter(|hex| !hex.starts_with('+'))?;
                (u16::from_str_radix(hex, 16).ok()?, 5)
            }
            letter => {
                let known = b"\"\\/bfnrt".iter().position(|known| *known == letter)?;
                (b"\"\\/\x08\x0c\n\r\t"[known].into(), 1)
            }
        };
        units.push(unit);
        rest = &escape[length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16(&units).ok().map(Cow::Owned)
}
