//! The words of an event, however they are spelled.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::error::EventError;
use super::event::{ErrorKind, EventType, Function, Process};

#[inline(never)]
fn loosely<T: Copy>(name: &str, choices: &[(&str, T)]) -> Option<T> {
    let name = name.trim_ascii().trim_start_matches(':');
    let found = choices
        .iter()
        .find(|choice| choice.0.eq_ignore_ascii_case(name));
    found.map(|choice| choice.1)
}

#[inline(always)]
fn named<T: Copy, const N: usize>(name: &str, choices: [(&str, T); N]) -> Option<T> {
    for (known, meaning) in choices {
        if name == known {
            return Some(meaning);
        }
    }
    loosely(name, &choices)
}

#[inline]
pub(super) fn process_named(name: &str) -> Option<Process> {
    let client = name.parse().ok().map(Process::Client);
    client.or_else(|| named(name, [("nemesis", Process::Nemesis)]))
}

#[inline(always)]
pub(super) fn type_named(name: &str) -> Option<EventType> {
    use EventType::{Fail, Info, Invoke, Ok};
    named(
        name,
        [
            ("invoke", Invoke),
            ("ok", Ok),
            ("fail", Fail),
            ("info", Info),
        ],
    )
}

#[inline(always)]
pub(super) fn function_named(name: &str) -> Option<Function> {
    use Function::{Cas, Read, Write};
    named(
        name,
        [
            (Read.name(), Read),
            (Write.name(), Write),
            (Cas.name(), Cas),
        ],
    )
}

#[inline]
pub(super) fn parse_process(name: &str) -> Result<Process, EventError> {
    process_named(name).ok_or_else(|| EventError::not_a("a process number or nemesis", name))
}

#[inline(always)]
pub(super) fn parse_type(name: &str) -> Result<EventType, EventError> {
    type_named(name).ok_or_else(|| EventError::not_a("invoke, ok, fail or info", name))
}

pub(super) fn parse_error_kind(name: &str) -> Result<ErrorKind, EventError> {
    let kinds = [("timeout", ErrorKind::Timeout), ("other", ErrorKind::Other)];
    named(name, kinds).ok_or_else(|| EventError::not_a("timeout or other", name))
}

/// An `f` without its colon, and in lower case if it is all capitals.
#[inline]
pub(super) fn plain_name(name: &str) -> std::borrow::Cow<'_, str> {
    let name = name.trim_ascii().trim_start_matches(':');
    match name.bytes().any(|byte| byte.is_ascii_lowercase()) {
        true => name.into(),
        false => name.to_ascii_lowercase().into(),
    }
}

/// The position of `text` in `table`, allocating only when it is new.
pub(super) fn intern(table: &mut IndexSet<Box<str>, RandomState>, text: &str) -> u32 {
    // Most tables have a few names, and a search of those is quicker than a hash.
    let known = match table.len() {
        ..=4 => table.iter().position(|known| **known == *text),
        _ => table.get_index_of(text),
    };
    known.unwrap_or_else(|| table.insert_full(text.into()).0) as u32
}
