//! Register values and keys, interned so that equal values have equal ids.

use std::borrow::Cow;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

/// How deeply a value may nest.
pub const MAX_DEPTH: usize = 64;

/// A value or key of one [`History`](super::History). Two ids are equal exactly when the values are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(u32);

// An id below PAIRS is that integer itself, so the usual history needs no table at all.
const PAIRS: u32 = 1 << 31;
const TEXTS: u32 = 3 << 30;

impl ValueId {
    /// JSON's `null` and EDN's `nil`.
    pub const NIL: ValueId = ValueId(u32::MAX);

    pub(super) fn small(number: i64) -> Option<ValueId> {
        u32::try_from(number)
            .ok()
            .filter(|&n| n < PAIRS)
            .map(ValueId)
    }
}

/// A value whose outermost pair is not interned, because it usually is a CAS's two arguments.
#[derive(Clone, Copy)]
pub(super) enum Argument {
    One(ValueId),
    Two(ValueId, ValueId),
}

/// The table behind [`ValueId`]. What is not a small integer or a pair is kept as canonical EDN,
/// which can spell every value of every format without loss.
#[derive(Clone, Debug, Default)]
pub(super) struct Values {
    pairs: IndexSet<(ValueId, ValueId), RandomState>,
    texts: IndexSet<Box<str>, RandomState>,
}

impl Values {
    /// Interns canonical EDN that is not a pair.
    pub fn intern(&mut self, text: &str) -> ValueId {
        if text == "nil" {
            return ValueId::NIL;
        }
        let small = text.parse().ok().and_then(ValueId::small);
        small.unwrap_or_else(|| ValueId(TEXTS + intern_text(&mut self.texts, text)))
    }

    pub fn whole(&mut self, argument: Argument) -> ValueId {
        match argument {
            Argument::One(id) => id,
            Argument::Two(a, b) => ValueId(PAIRS + self.pairs.insert_full((a, b)).0 as u32),
        }
    }

    pub fn split(&self, id: ValueId) -> Option<(ValueId, ValueId)> {
        (PAIRS..TEXTS)
            .contains(&id.0)
            .then(|| self.pairs[(id.0 - PAIRS) as usize])
    }

    pub fn text(&self, id: ValueId) -> Cow<'_, str> {
        match self.split(id) {
            Some((a, b)) => format!("[{} {}]", self.text(a), self.text(b)).into(),
            None if id == ValueId::NIL => "nil".into(),
            None if id.0 < PAIRS => id.0.to_string().into(),
            None => Cow::Borrowed(&self.texts[(id.0 - TEXTS) as usize]),
        }
    }

    /// The id here of a value from another table, if it occurs here.
    pub fn find(&self, other: &Values, id: ValueId) -> Option<ValueId> {
        if let Some((a, b)) = other.split(id) {
            let pair = (self.find(other, a)?, self.find(other, b)?);
            return Some(ValueId(PAIRS + self.pairs.get_index_of(&pair)? as u32));
        }
        if id == ValueId::NIL || id.0 < PAIRS {
            return Some(id);
        }
        Some(ValueId(
            TEXTS + self.texts.get_index_of(&*other.text(id))? as u32,
        ))
    }
}

/// The position of `text` in `table`, allocating only when it is new.
pub(super) fn intern_text(table: &mut IndexSet<Box<str>, RandomState>, text: &str) -> u32 {
    let known = table.get_index_of(text);
    known.unwrap_or_else(|| table.insert_full(text.into()).0) as u32
}

/// One spelling for each decimal number, with every digit kept: `1.0` and `10e-1` are `1`.
pub(super) fn canonical_number(text: &str) -> String {
    let (sign, unsigned) = text
        .strip_prefix('-')
        .map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let Ok(exponent) = exponent.parse::<i32>() else {
        return text.to_owned();
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let padded = format!("{whole}{fraction}");
    let digits = padded.trim_matches('0');
    let zeros = padded.len() - padded.trim_end_matches('0').len();
    let exponent = i64::from(exponent) + zeros as i64 - fraction.len() as i64;
    let places = exponent.unsigned_abs() as usize;
    match exponent {
        _ if digits.is_empty() => "0".to_owned(),
        0..=40 => format!("{sign}{digits}{}", "0".repeat(places)),
        -40..0 => {
            let padded = format!(
                "{}{digits}",
                "0".repeat((places + 1).saturating_sub(digits.len()))
            );
            let (whole, fraction) = padded.split_at(padded.len() - places);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{sign}{digits}e{exponent}"),
    }
}
