//! Events as JSON objects.

use std::borrow::Cow;
use std::collections::BTreeMap;

use clojure_reader::edn::Edn;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::builder::{Entry, parse_function, parse_process, parse_type};
use super::values::{Argument, MAX_DEPTH, ValueId, Values, canonical_number};
use super::{Builder, EventError, Process};

/// Fields stay text until they are needed, which is fast and rounds no number.
#[derive(Deserialize)]
#[serde(expecting = "an event")]
struct Fields<'a> {
    #[serde(borrow)]
    process: &'a RawValue,
    #[serde(rename = "type")]
    kind: &'a RawValue,
    f: &'a RawValue,
    #[serde(default, deserialize_with = "even_null")]
    value: Option<&'a RawValue>,
    index: Option<u64>,
    time: Option<&'a RawValue>,
    key: Option<&'a RawValue>,
    node: Option<&'a RawValue>,
    revision: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    due: Option<&'a RawValue>,
}

fn even_null<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl EventError {
    fn json(error: serde_json::Error) -> Self {
        // The position counts from the start of the event, so it would mislead.
        let message = error.to_string();
        let cause = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(cause, _)| cause);
        EventError(format!(
            "not an event in JSON: {}",
            super::text::excerpt(cause)
        ))
    }
}

pub(super) fn read_event(text: &str, builder: &mut Builder) -> Result<Option<usize>, EventError> {
    if !text.starts_with('{') {
        return Err(EventError::not_a(
            "a JSON object",
            text.lines().next().unwrap_or(text),
        ));
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Fields>();
    let fields = match stream.next() {
        Some(Ok(fields)) => fields,
        Some(Err(error)) if !error.is_eof() && !ends_early(text) => {
            return Err(EventError::json(error));
        }
        _ => return Ok(None),
    };
    let (index, time) = (fields.index, fields.time.and_then(number));
    match parse_process(&label(fields.process))? {
        Process::Nemesis => {
            let value = fields
                .value
                .map_or(Ok(Value::Null), |raw| serde_json::from_str(raw.get()));
            builder.note(
                index,
                time,
                &label(fields.f),
                value.map_err(EventError::json)?,
            )?;
        }
        Process::Client(process) => {
            let values = builder.values();
            let entry = Entry {
                index,
                time,
                process,
                kind: parse_type(&label(fields.kind))?,
                function: parse_function(&label(fields.f))?,
                value: fields
                    .value
                    .map(|raw| argument(values, raw.get(), 0))
                    .transpose()?,
                key: fields
                    .key
                    .map(|raw| intern(values, raw.get(), 0))
                    .transpose()?,
                node: fields.node.map(label),
                revision: fields.revision.and_then(number),
                error: fields.error.map(label),
                due: fields.due.and_then(number),
            };
            builder.add(&entry)?;
        }
    }
    Ok(Some(stream.byte_offset()))
}

/// Whether the text is one line that stops before any object closes. A cut inside a string or
/// after a minus sign is reported as bad syntax rather than as the end of the input.
fn ends_early(text: &str) -> bool {
    !text.contains('}') && !text.trim_end().contains('\n')
}

fn number(raw: &RawValue) -> Option<u64> {
    raw.get()
        .parse()
        .ok()
        .or_else(|| canonical_number(&label(raw)).parse().ok())
}

/// A string's content, or anything else as it was written.
fn label(raw: &RawValue) -> Cow<'_, str> {
    let text = raw.get();
    match text
        .strip_prefix('"')
        .and_then(|text| text.strip_suffix('"'))
    {
        Some(plain) if !plain.bytes().any(|byte| byte == b'\\') => plain.into(),
        Some(_) => serde_json::from_str(text).map_or(text.into(), Cow::Owned),
        None => text.into(),
    }
}

pub(super) fn value_argument(values: &mut Values, value: &Value) -> Result<Argument, EventError> {
    match value.as_i64().and_then(ValueId::small) {
        Some(id) => Ok(Argument::One(id)),
        None => argument(values, &value.to_string(), 0),
    }
}

fn intern(values: &mut Values, json: &str, depth: usize) -> Result<ValueId, EventError> {
    argument(values, json, depth).map(|argument| values.whole(argument))
}

fn argument(values: &mut Values, json: &str, depth: usize) -> Result<Argument, EventError> {
    if json == "null" {
        return Ok(Argument::One(ValueId::NIL));
    }
    if let Some(id) = json.parse().ok().and_then(ValueId::small) {
        return Ok(Argument::One(id));
    }
    if json.starts_with('[')
        && depth < MAX_DEPTH
        && let Ok((a, b)) = serde_json::from_str::<(&RawValue, &RawValue)>(json)
    {
        let first = intern(values, a.get(), depth + 1)?;
        return Ok(Argument::Two(first, intern(values, b.get(), depth + 1)?));
    }
    Ok(Argument::One(values.intern(&canonical(json, depth)?)))
}

/// Well-formed JSON as canonical EDN.
fn canonical(json: &str, depth: usize) -> Result<String, EventError> {
    let inner = |raw: &RawValue| canonical(raw.get(), depth + 1);
    Ok(match json.as_bytes().first() {
        Some(b'[' | b'{') if depth >= MAX_DEPTH => return Err(EventError::too_deep()),
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(json).map_err(EventError::json)?;
            format!(
                "[{}]",
                items
                    .into_iter()
                    .map(inner)
                    .collect::<Result<Vec<_>, _>>()?
                    .join(" ")
            )
        }
        Some(b'{') => {
            let fields: BTreeMap<String, &RawValue> =
                serde_json::from_str(json).map_err(EventError::json)?;
            let field = |(name, raw)| Ok(format!("{} {}", Edn::string(name), inner(raw)?));
            let fields = fields
                .into_iter()
                .map(field)
                .collect::<Result<Vec<_>, EventError>>()?;
            format!("{{{}}}", fields.join(", "))
        }
        Some(b'"') => {
            Edn::string(serde_json::from_str::<String>(json).map_err(EventError::json)?).to_string()
        }
        Some(b'n') => "nil".to_owned(),
        Some(b't' | b'f') => json.to_owned(),
        _ => canonical_number(json),
    })
}
