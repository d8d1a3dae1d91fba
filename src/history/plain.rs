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

fn string_end(bytes: &[u8], at: usize) -> Option<usize> {
    let content = bytes.get(at..)?.strip_prefix(b"\"")?;
    let length = content
        .iter()
        .position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ')?;
    (content[length] == b'"').then_some(at + length + 2)
}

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
        let clean = r#"{"a":10,"b": "é,]", "c":[0, null],"d":null}"#;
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
