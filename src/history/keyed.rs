//! Jepsen's keyed values: `[key value]` and `[key [old new]]`.

use super::values::ValueId;
use super::{Function, History, Operation, Outcome, ReadError, ReadOptions};

/// What the events said about keys that their operations do not keep.
#[derive(Debug, Default)]
pub(super) struct Shapes {
    /// The invocations have a `key` field.
    pub key_field: bool,
    /// Some read was invoked with `[key nil]`.
    pub read_asks_for_key: bool,
    /// The reads invoked with a pair, and its first half.
    pub read_keys: Vec<(u32, ValueId)>,
}

fn has_value(operation: &Operation) -> bool {
    operation.function != Function::Read || operation.outcome == Outcome::Ok
}

/// Moves keys out of the values, if the options or the file itself say that they are there.
pub(super) fn resolve(
    history: &mut History,
    shapes: &Shapes,
    options: &ReadOptions,
) -> Result<(), ReadError> {
    let recognised = || recognise(history, shapes, history.find(&options.initial));
    if shapes.key_field || !options.keyed.map_or_else(recognised, Ok)? {
        return Ok(());
    }
    let History {
        operations, values, ..
    } = history;
    for &(read, key) in &shapes.read_keys {
        operations[read as usize].key = key;
    }
    for operation in operations
        .iter_mut()
        .filter(|operation| has_value(operation))
    {
        let not_keyed = ReadError::NotKeyed {
            index: operation.index,
        };
        let Some((first, second)) = values.split(operation.value) else {
            return Err(not_keyed);
        };
        if operation.function == Function::Cas {
            operation.key = std::mem::replace(&mut operation.expected, first);
        } else if operation.key == ValueId::NIL || operation.key == first {
            operation.key = first;
        } else {
            return Err(not_keyed);
        }
        operation.value = second;
    }
    Ok(())
}

fn recognise(
    history: &History,
    shapes: &Shapes,
    initial: Option<ValueId>,
) -> Result<bool, ReadError> {
    // A file that asks for keys and then lacks one is damaged, and `resolve` says where.
    if shapes.read_asks_for_key {
        return Ok(true);
    }
    let is_pair = |id| history.values.split(id).is_some();
    let with_values = || {
        history
            .operations
            .iter()
            .filter(|operation| has_value(operation))
    };
    if with_values().next().is_none() || !with_values().all(|operation| is_pair(operation.value)) {
        return Ok(false);
    }
    // Where only pairs are ever stored, a CAS has no reason to expect anything else but the
    // initial value.
    let names_a_key = |op: &Operation| {
        op.expected != ValueId::NIL && Some(op.expected) != initial && !is_pair(op.expected)
    };
    if with_values().any(names_a_key) {
        Ok(true)
    } else {
        Err(ReadError::AmbiguousKeys)
    }
}
