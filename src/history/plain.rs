//! A shortcut for the JSON that nearly every event is written in: one flat object of whole
//! numbers, nulls, strings without escapes, and pairs of those. It takes half the time of a
//! full parser, to which anything else is left.

/// Passes each name and the text of its value to `field`, and returns the object's length.
/// `None`, from here or from `field`, says nothing about whether the text is valid.
pub(super) fn object<'a>(
    text: &'a str,
    mut field: impl FnMut(&'a str, &'a str) -> Option<()>,
) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = after(bytes, 0, b'{')?;
    loop {
        let name_end = string_end(bytes, at)?;
        let start = after(bytes, name_end, b':')?;
        let end = match after(bytes, start, b'[') {
            Some(first) => {
                let second = after(bytes, scalar_end(bytes, first)?, b',')?;
                let end = scalar_end(bytes, second)?;
                (*bytes.get(end)? == b']').then_some(end + 1)?
            }
            None => scalar_end(bytes, start)?,
        };
        field(&text[at + 1..name_end - 1], &text[start..end])?;
        if *bytes.get(end)? == b'}' {
            return Some(end + 1);
        }
        at = after(bytes, end, b',')?;
    }
}

/// The position after `mark` and one optional space.
fn after(bytes: &[u8], at: usize, mark: u8) -> Option<usize> {
    (*bytes.get(at)? == mark).then(|| at + 1 + usize::from(bytes.get(at + 1) == Some(&b' ')))
}

#[inline(always)]
fn string_end(bytes: &[u8], at: usize) -> Option<usize> {
    (*bytes.get(at)? == b'"').then_some(())?;
    let mut end = at + 1;
    // Eight bytes at a time, since a loop over each would mispredict the end of every word. A
    // string in the text's last eight bytes is left to the full parser.
    loop {
        let word = u64::from_le_bytes(*bytes.get(end..)?.first_chunk()?);
        let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
        // The lowest high bit marks the first byte that is less; those above it mean nothing.
        let less = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word & each(0x80);
        let stops = less(word ^ each(b'"'), 1) | less(word ^ each(b'\\'), 1) | less(word, b' ');
        end += stops.trailing_zeros() as usize / 8;
        if stops != 0 {
            return (bytes[end] == b'"').then_some(end + 1);
        }
    }
}

#[inline(always)]
fn scalar_end(bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b'0', ..] => Some(at + 1),
        digits @ [b'1'..=b'9', ..] => {
            Some(at + digits.iter().position(|byte| !byte.is_ascii_digit())?)
        }
        [b'n', b'u', b'l', b'l', ..] => Some(at + 4),
        _ => string_end(bytes, at),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    #[test]
    fn whatever_it_accepts_serde_json_reads_the_same() {
        let clean = r#"{"a":10,"b": "é,]", "c":[0, null],"long name":null}        "#;
        let mut accepted = 0;
        for (at, old) in clean.char_indices() {
            for new in [
                "", "0", "7", "-", ".", "e", " ", "\n", "\"", "\\", ",", ":", "[", "]", "{", "}",
            ] {
                for end in [at, at + old.len_utf8()] {
                    let text = format!("{}{new}{}", &clean[..at], &clean[end..]);
                    let mut fields = Vec::new();
                    let found = super::object(&text, |name, value| {
                        fields.push((name, value));
                        Some(())
                    });
                    let Some(length) = found else { continue };
                    let fields = fields
                        .iter()
                        .map(|&(name, value)| (name, value.parse::<Value>().unwrap()));
                    assert_eq!(
                        text[..length].parse::<Value>().unwrap(),
                        fields.collect::<Value>(),
                        "{text}"
                    );
                    accepted += 1;
                }
            }
        }
        assert!(accepted > 100);
    }
}
