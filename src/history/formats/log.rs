//! Jepsen's `history.txt` and log lines: `process type f value [error]`, after any prefix.

use std::borrow::Cow;

use super::edn::{Edn, split_form};
use super::fields::{first_value, refuse_stand_ins, starts_event};
use super::json::Json;
use super::source::Source;
use super::syntax::{Stop, Syntax};
use crate::history::builder::Builder;
use crate::history::entry::Entry;
use crate::history::error::{EventError, ReadError};
use crate::history::event::{EventType, Function, Process};
use crate::history::names::{function_named, parse_process, parse_type, process_named, type_named};
use crate::history::text::excerpt;

/// How far into a map its `process` and `type` are looked for.
const MAP_START_BYTES: usize = 4096;

/// Reads every line, and returns a warning if the last is cut short.
pub(super) fn read(
    source: &mut Source,
    builder: &mut Builder,
) -> Result<Option<String>, ReadError> {
    // Jepsen ends its log with an analysis: one map over many lines, which quotes events.
    let mut open_maps = 0;
    let (mut warning, mut has_colons) = (None, false);
    while !source.rest().is_empty() {
        let length = source.line_length()?;
        let line = &source.rest()[..length];
        if open_maps == 0 && starts_event_map(source.rest()) {
            let problem =
                "JSON or EDN here follows text that is neither: keep the file to one format";
            return Err(source.error(EventError(problem.to_owned())));
        }
        let words = find_event(line).or_else(|| find_with_commas(line));
        let is_chatter = |words: &Words| {
            let could_be_first =
                process_named(words.process).is_some() && type_named(words.kind).is_some();
            (has_colons || builder.pairing.events == 0 && !could_be_first) && words.is_prose()
        };
        if let Some(words) = words.filter(|words| !is_chatter(words)) {
            has_colons |= words.kind.starts_with(':');
            open_maps = 0;
            let is_last = source.sees_end() && line.len() == source.rest().len();
            match parse(words, source.is_lossy(), builder) {
                Ok(Some(entry)) => {
                    if is_last && entry.kind == EventType::Ok && ends_in_token(line, words.rest) {
                        if is_cut_write(&entry, words.rest, builder) {
                            return source.unfinished().map(Some);
                        }
                        warning = doubt_read(&entry, words.rest, builder, source)?;
                    }
                    builder
                        .add(&entry)
                        .map_err(|problem| source.error(problem))?;
                }
                Ok(None) => {}
                Err(_) if is_last && words.could_go_on() => return source.unfinished().map(Some),
                Err(problem) => return Err(source.error(problem)),
            }
        } else {
            open_maps += line.matches('{').count();
            open_maps = open_maps.saturating_sub(line.matches('}').count());
        }
        source.advance(length)?;
        source.skip_blank()?;
    }
    Ok(warning)
}

/// Whether the text begins with an event in JSON or EDN, on one line or several.
fn starts_event_map(text: &str) -> bool {
    let map = text.trim_start_matches(['[', '(', ' ']);
    if !map.starts_with(['{', '#']) {
        return false;
    }
    let start = (0..=MAP_START_BYTES).rev().find_map(|end| map.get(..end));
    start.is_some_and(|start| starts_event::<Json>(start) || starts_event::<Edn>(start))
}

/// Whether the line stops in a value that nothing closes, so that `12` may have become `1`.
fn ends_in_token(line: &str, value: &str) -> bool {
    line.ends_with(value)
        && value != "nil"
        && !value.contains('\t')
        && !value.ends_with([']', ')', '}', '"'])
}

fn is_cut_write(entry: &Entry, token: &str, builder: &Builder) -> bool {
    entry
        .process
        .and_then(|process| builder.pairing.open_operation(process))
        .is_some_and(|open| {
            let invoked = builder.pairing.history.text(open.value);
            open.function == Function::Write && invoked != token && invoked.starts_with(token)
        })
}

/// Warns of a read whose value may be cut short, or refuses it if the file shows what else it
/// could have been.
fn doubt_read(
    entry: &Entry,
    token: &str,
    builder: &Builder,
    source: &Source,
) -> Result<Option<String>, ReadError> {
    if entry.f.as_deref().and_then(function_named) != Some(Function::Read) {
        return Ok(None);
    }
    let history = &builder.pairing.history;
    let longer = history
        .operations()
        .iter()
        .filter(|operation| operation.function != Function::Read)
        .map(|operation| history.text(operation.value))
        .find(|written| written != token && written.starts_with(token));
    let token = excerpt(token);
    match longer {
        Some(longer) => Err(source.error(EventError(format!(
            "the line has no end, so `{token}` may be `{}` cut short: end the line if it is whole, or remove it",
            excerpt(&longer)
        )))),
        None => Ok(Some(format!(
            "line {} has no end: `{token}` was taken as whole, but may be cut short",
            source.line_number()
        ))),
    }
}

#[derive(Clone, Copy)]
struct Words<'a> {
    process: &'a str,
    kind: &'a str,
    f: &'a str,
    rest: &'a str,
}

impl Words<'_> {
    /// Whether the fault lies in the last word, where more text might have mended it.
    fn could_go_on(&self) -> bool {
        match split_form(self.rest) {
            Ok((_, "")) if !self.rest.starts_with(['[', '(', '{', '"', '#']) => {
                is_part_of_nil(self.rest)
                    || first_value::<Edn>(self.rest).is_none()
                        && first_value::<Edn>(&format!("{}0", self.rest)).is_some()
            }
            split => matches!(split, Err(Stop::End)),
        }
    }

    /// Whether these words have no colons and no value after them, as a sentence would not.
    fn is_prose(&self) -> bool {
        let has_value = || match split_form(self.rest) {
            Ok((value, after)) => {
                (value == "nil" || !value.starts_with(char::is_alphabetic))
                    && (after.is_empty() || after.starts_with('\t'))
            }
            Err(_) => false,
        };
        ![self.process, self.kind, self.f]
            .iter()
            .any(|word| word.starts_with(':'))
            && !has_value()
    }
}

fn is_part_of_nil(text: &str) -> bool {
    matches!(text, "n" | "ni")
}

fn next_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

fn is_type(word: &str) -> bool {
    word.starts_with(':') && type_named(word).is_some()
}

fn is_function(word: &str) -> bool {
    word.starts_with(':') && function_named(word).is_some()
}

/// Without its colon, `info` is as likely to be a log level.
fn is_bare_type(word: &str) -> bool {
    type_named(word).is_some_and(|kind| kind != EventType::Info)
}

/// Whether a logger's prefix may end with this word.
fn ends_prefix(word: &str) -> bool {
    matches!(word, "" | "-" | "jepsen.util" | "jepsen.util:")
}

/// Follows a line's braces from left to right. Messages quote maps of all kinds.
struct Braces<'a> {
    unseen: &'a str,
    is_open: bool,
}

impl<'a> Braces<'a> {
    fn new(line: &'a str) -> Self {
        Braces {
            unseen: line,
            is_open: false,
        }
    }

    /// Whether a map is open before `word`, which is a later part of the line than the last one.
    fn enclose(&mut self, word: &str) -> bool {
        let before;
        (before, self.unseen) = self.unseen.split_at(offset(self.unseen, word));
        if let Some(last) = before.rfind(['{', '}']) {
            self.is_open = before[last..].starts_with('{');
        }
        self.is_open
    }
}

/// Where `word`, which is a part of `text`, begins in it.
fn offset(text: &str, word: &str) -> usize {
    word.as_ptr() as usize - text.as_ptr() as usize
}

fn is_between_tabs(line: &str, word: &str) -> bool {
    let (before, rest) = line.split_at(offset(line, word));
    before.ends_with('\t') && rest[word.len()..].starts_with('\t')
}

/// Finds what looks like an event. Two of its three leading words suffice, so that a damaged
/// event is refused rather than passed over as chatter.
fn find_event(line: &str) -> Option<Words<'_>> {
    let (mut before, mut braces) = ("", Braces::new(line));
    let (mut process, rest) = next_word(line.trim());
    let (mut kind, mut after) = next_word(rest);
    while !process.is_empty() {
        let (f, rest) = next_word(after);
        let is_process = process_named(process).is_some();
        let starts_message = ends_prefix(before);
        // Words without colons may be prose, unless they stand just where an event's would.
        let is_placed = || {
            before.is_empty()
                || starts_message && split_form(rest).is_ok_and(|(_, after)| after.is_empty())
        };
        let looks_like_event = if is_process {
            is_type(kind)
                || is_function(f) && kind != ":f"
                || starts_message && kind.starts_with(':') && f.is_empty()
                || type_named(kind).is_some() && function_named(f).is_some()
                || (is_bare_type(kind) || function_named(f).is_some()) && is_placed()
        } else {
            is_type(kind) && (is_function(f) || f.starts_with(':') && is_between_tabs(line, kind))
                || is_type(process) && is_function(kind)
                || starts_message && is_bare_type(kind) && function_named(f).is_some()
                || starts_message && is_bare_type(process) && function_named(kind).is_some()
        };
        let is_certain = is_process && is_type(kind) && f.starts_with(':');
        if is_certain || looks_like_event && !braces.enclose(process) {
            return Some(Words {
                process,
                kind,
                f,
                rest,
            });
        }
        (before, process, kind, after) = (process, kind, f, rest);
    }
    None
}

/// Finds an event whose words have commas between them. Maps have those too, so it must begin the
/// message or have all three of its leading words.
fn find_with_commas(line: &str) -> Option<Words<'_>> {
    fn next_field(text: &str) -> (&str, &str) {
        let is_gap = |c: char| c == ',' || c.is_whitespace();
        let (word, rest) = text.split_once(is_gap).unwrap_or((text, ""));
        (word, rest.trim_start_matches(is_gap))
    }
    let (mut before, mut text) = ("", line.trim());
    let (from_last_comma, mut braces) = (text.len() - text.rfind(',')?, Braces::new(line));
    while text.len() >= from_last_comma {
        let (process, after_process) = next_field(text);
        let (kind, after_kind) = next_field(after_process);
        let (f, rest) = next_field(after_kind);
        let (has_type, has_function) = (type_named(kind).is_some(), function_named(f).is_some());
        let begins = ends_prefix(before) && (is_type(kind) || is_bare_type(kind) || is_function(f));
        if process_named(process).is_some()
            && (begins || has_type && has_function)
            && !braces.enclose(process)
        {
            return Some(Words {
                process,
                kind,
                f,
                rest,
            });
        }
        (before, text) = (process, after_process);
    }
    None
}

/// Refuses text after an event's value that holds another event, whose line end was lost.
fn refuse_second_event(text: &str) -> Result<(), EventError> {
    let words: Vec<_> = text.split_whitespace().collect();
    let is_pair = |pair: &[&str]| {
        is_type(pair[0]) && is_function(pair[1])
            || is_bare_type(pair[0]) && function_named(pair[1]).is_some()
    };
    let is_triple = |triple: &[&str]| is_type(triple[1]) && triple[2].starts_with(':');
    let has_event = |triple: &[&str]| {
        triple[0].ends_with(|c: char| c.is_ascii_digit())
            && (is_triple(triple) || is_pair(&triple[1..]))
    };
    if words.windows(3).any(has_event) || words.get(..2).is_some_and(is_pair) {
        return Err(EventError("the line holds a second event".to_owned()));
    }
    Ok(())
}

/// A client's event, or `None` after adding a note of the nemesis.
fn parse<'a>(
    words: Words<'a>,
    lossy: bool,
    builder: &mut Builder,
) -> Result<Option<Entry<'a>>, EventError> {
    let process = parse_process(words.process)?;
    let mut entry = Entry::new(parse_type(words.kind)?);
    let rest = words.rest;
    let Process::Client(process) = process else {
        let (value, after) = split_form(rest).unwrap_or(("", rest));
        refuse_second_event(after)?;
        let value = first_value::<Edn>(value).filter(|_| after.trim().is_empty());
        builder.note(None, None, words.f, value.unwrap_or_else(|| rest.into()))?;
        return Ok(None);
    };
    if matches!(entry.kind, EventType::Invoke | EventType::Ok) {
        let mut edn = Edn::new(rest);
        builder
            .draft_value(|draft, values| edn.value(draft, values))
            .map_err(|stop| match stop {
                Stop::End => {
                    EventError("not valid EDN: the value is missing or does not end".to_owned())
                }
                Stop::Refused(problem) => *problem,
            })?;
        let (value, after) = rest.split_at(edn.cursor().at);
        if is_part_of_nil(rest) || !(after.is_empty() || after.starts_with('\t')) {
            return Err(EventError::not_a("one value", rest));
        }
        if lossy {
            refuse_stand_ins(value)?;
        }
        refuse_second_event(after)?;
        entry.has_value = true;
    } else {
        // Older versions of Jepsen put the error in place of the value, newer ones after it.
        let after = split_form(rest).map_or(rest, |(_, after)| after.trim());
        refuse_second_event(after)?;
        let replaced = after.is_empty() && rest.starts_with([':', '{', '"']);
        let error = if replaced { rest } else { after };
        entry.error = (!error.is_empty()).then(|| Cow::Borrowed(error.trim_start_matches(':')));
    }
    entry.process = Some(process);
    entry.f = Some(words.f.into());
    Ok(Some(entry))
}
