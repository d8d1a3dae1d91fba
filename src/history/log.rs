//! Jepsen's `history.txt` and log lines: `process type f value [error]`, after any prefix.

use std::borrow::Cow;

use super::builder::{
    Entry, function_named, parse_function, parse_process, parse_type, process_named, type_named,
};
use super::source::Source;
use super::{Builder, EventError, EventType, Process, ReadError, edn};

/// Reads every line, and returns a warning if the last is cut short.
pub(super) fn read(
    source: &mut Source,
    builder: &mut Builder,
) -> Result<Option<String>, ReadError> {
    let mut first_map = None;
    while !source.rest().is_empty() {
        let line = source.line()?;
        if builder.events == 0
            && first_map.is_none()
            && line.trim_start_matches(['[', '(']).starts_with('{')
        {
            let problem = "JSON or EDN here follows text that is neither: remove that text";
            first_map = Some(source.error(EventError(problem.to_owned())));
        }
        if let Some(words) = find_event(line) {
            let is_last = source.sees_end() && line.len() == source.rest().len();
            match parse(words, builder) {
                Ok(Some(entry)) => drop(
                    builder
                        .add(&entry)
                        .map_err(|problem| source.error(problem))?,
                ),
                Ok(None) => {}
                Err(_) if is_last && words.could_go_on() => return source.unfinished().map(Some),
                Err(problem) => return Err(source.error(problem)),
            }
        }
        source.advance(line.len())?;
        source.skip_blank()?;
    }
    first_map
        .filter(|_| builder.events == 0)
        .map_or(Ok(None), Err)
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
        self.rest.is_empty() || edn::parse(self.rest).is_err() || is_part_of_nil(self.rest)
    }
}

fn is_part_of_nil(text: &str) -> bool {
    matches!(text, "n" | "ni")
}

fn next_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// Finds what looks like an event. Two of its three leading words suffice, so that a damaged
/// event is refused rather than passed over as chatter.
fn find_event(line: &str) -> Option<Words<'_>> {
    let mut before = "";
    let (mut process, rest) = next_word(line.trim());
    let (mut kind, mut after) = next_word(rest);
    while !process.is_empty() {
        let (f, rest) = next_word(after);
        let is_process = process_named(process).is_some();
        let is_type = |word: &str| word.starts_with(':') && type_named(word).is_some();
        let is_function = |word: &str| word.starts_with(':') && function_named(word).is_some();
        let starts_message = matches!(before, "" | "-" | "jepsen.util");
        let looks_like_event = if is_process {
            is_type(kind)
                || is_function(f)
                || starts_message && kind.starts_with(':') && f.is_empty()
                || type_named(kind).is_some() && function_named(f).is_some()
        } else {
            is_type(kind) && is_function(f) || is_type(process) && is_function(kind)
        };
        if looks_like_event {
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

/// A client's event, or `None` after adding a note of the nemesis.
fn parse<'a>(words: Words<'a>, builder: &mut Builder) -> Result<Option<Entry<'a>>, EventError> {
    let process = parse_process(words.process)?;
    let kind = parse_type(words.kind)?;
    let Process::Client(process) = process else {
        builder.note(None, None, words.f, edn::text_to_json(words.rest))?;
        return Ok(None);
    };
    let function = parse_function(words.f)?;
    let (value, error) = if matches!(kind, EventType::Invoke | EventType::Ok) {
        let (form, after) = edn::parse(words.rest)?;
        if is_part_of_nil(words.rest) || !(after.is_empty() || after.starts_with('\t')) {
            return Err(EventError::not_a("one value", words.rest));
        }
        (Some(edn::argument(builder.values(), &form, 0)?), "")
    } else {
        // Older versions of Jepsen put the error in place of the value, newer ones after it.
        let after = edn::parse(words.rest).map_or(words.rest, |(_, after)| after.trim());
        let replaced = after.is_empty() && words.rest.starts_with([':', '{', '"']);
        (None, if replaced { words.rest } else { after })
    };
    Ok(Some(Entry {
        index: None,
        time: None,
        process,
        kind,
        function,
        value,
        key: None,
        node: None,
        revision: None,
        error: (!error.is_empty()).then(|| Cow::Borrowed(error.trim_start_matches(':'))),
        due: None,
    }))
}
