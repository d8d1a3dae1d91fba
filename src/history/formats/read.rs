//! Finds a history and recognises its format.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use serde_json::Value;

use super::edn::{self, Edn};
use super::fields::{Layout, read_event};
use super::json::Json;
use super::log;
use super::source::Source;
use super::syntax::Stop;
use crate::history::builder::Builder;
use crate::history::error::{EventError, FILE_NAMES, ReadError};
use crate::history::keyed;
use crate::history::operation::History;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// How to read a history.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Whether values are Jepsen's `[key value]` pairs. `None` recognises that from the file.
    /// A file whose events have a `key` field keeps its values whole.
    pub keyed: Option<bool>,
    /// What each register holds at first. A CAS that expects it is no sign of a key.
    pub initial: Value,
}

/// Reads a history file, or the history in a Jepsen or netsplit run folder.
pub fn read_path(path: &Path, options: &ReadOptions) -> Result<History, ReadError> {
    if !path.is_dir() {
        return read(File::open(path)?, options);
    }
    let file = FILE_NAMES
        .iter()
        .flat_map(|name| [path.join(name), path.join(format!("{name}.gz"))])
        .find(|file| file.is_file());
    read(File::open(file.ok_or(ReadError::NoHistory)?)?, options)
}

/// Reads a history in any format, plain or compressed with gzip, from a byte slice or any other reader.
pub fn read(mut input: impl Read, options: &ReadOptions) -> Result<History, ReadError> {
    let mut start = Vec::new();
    input.by_ref().take(2).read_to_end(&mut start)?;
    let mut input = start.as_slice().chain(input);
    if start == GZIP_MAGIC {
        return read_source(Source::new(&mut MultiGzDecoder::new(input))?, options);
    }
    read_source(Source::new(&mut input)?, options)
}

fn read_source(mut source: Source, options: &ReadOptions) -> Result<History, ReadError> {
    let mut builder = Builder::new();
    builder.pairing.shapes.allows_flat_cas = options.keyed != Some(false);
    source.skip_blank()?;
    let warning = match recognise(source.rest()) {
        Some(format) => read_maps(&mut source, &mut builder, format)?,
        None => log::read(&mut source, &mut builder)?,
    };
    if builder.pairing.events == 0 {
        return Err(match source.is_lossy() {
            true => ReadError::Line {
                line: 1,
                problem: EventError::not_utf8(),
            },
            false => ReadError::Empty,
        });
    }
    let doubt = doubt_order(&builder);
    builder
        .pairing
        .history
        .warnings
        .extend(warning.into_iter().chain(doubt));
    keyed::resolve(
        &mut builder.pairing.history,
        &builder.pairing.shapes,
        options.keyed,
        &options.initial,
    )?;
    Ok(builder.pairing.history)
}

/// Warns where the file's order cannot be compared with its times, although it has some.
fn doubt_order(builder: &Builder) -> Option<String> {
    let cause = match &builder.odd_time {
        _ if !builder.pairing.history.lacks_times => return None,
        Some(problem) => format!("the time {problem}"),
        None if builder.pairing.history.times_disagree => {
            "some times are out of order and others are missing".to_owned()
        }
        None => return None,
    };
    Some(format!(
        "{cause}, so the events are taken in the order of the file"
    ))
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Edn,
}

/// The format of a file of maps, or `None` for a log.
fn recognise(start: &str) -> Option<Format> {
    let inside = start.strip_prefix(['[', '(']).unwrap_or(start).trim_start();
    let tagged = inside.strip_prefix('#').is_some_and(|tag| {
        tag.trim_start_matches(|c: char| !c.is_whitespace() && c != '{')
            .trim_start()
            .starts_with('{')
    });
    match inside.strip_prefix('{') {
        Some(fields) if fields.trim_start().starts_with('"') => Some(Format::Json),
        Some(_) => Some(Format::Edn),
        None if tagged || inside.starts_with(';') || inside.starts_with("#_") => Some(Format::Edn),
        None => None,
    }
}

/// Reads maps, bare or within one pair of brackets, and returns a warning if the end is missing.
fn read_maps(
    source: &mut Source,
    builder: &mut Builder,
    format: Format,
) -> Result<Option<String>, ReadError> {
    let (mut closer, mut layout) = (None, Layout::default());
    for (open, close) in [('[', ']'), ('(', ')')] {
        if closer.is_none() && source.eat(open)? {
            closer = Some(close);
        }
    }
    loop {
        source.skip_blank()?;
        if let Some(closer) = closer
            && source.eat(closer)?
        {
            source.skip_blank()?;
            if source.rest().is_empty() {
                return Ok(None);
            }
            return Err(source.error(EventError("text follows the end of the history".to_owned())));
        }
        let rest = source.rest();
        if rest.is_empty() {
            return Ok(
                closer.map(|closer| format!("the file is cut short: its `{closer}` is missing"))
            );
        }
        let parsed = match format {
            Format::Json => read_event::<Json>(rest, source.is_lossy(), &mut layout, builder),
            Format::Edn => match rest.strip_prefix("#_") {
                Some(discarded) => {
                    edn::split_form(discarded).map(|(_, after)| rest.len() - after.len())
                }
                None => read_event::<Edn>(rest, source.is_lossy(), &mut layout, builder),
            },
        };
        match parsed {
            Ok(length) => source.advance(length)?,
            Err(Stop::End) if source.widen()? => {}
            Err(Stop::End) => return source.unfinished().map(Some),
            Err(Stop::Refused(problem)) => return Err(source.error(*problem)),
        }
    }
}
