//! Users' text, made fit to print.

/// Escapes control characters and those that reorder text, so that `text` cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// `text`, printable and short enough to quote in a sentence. Both ends stay, since long values
/// often differ only in a suffix.
pub(crate) fn excerpt(text: &str) -> String {
    if text.chars().nth(60).is_none() {
        return printable(text);
    }
    let starts = || text.char_indices().map(|(at, _)| at);
    let (head, tail) = (starts().nth(40), starts().nth_back(19));
    let (head, tail) = (&text[..head.unwrap_or(0)], &text[tail.unwrap_or(0)..]);
    format!("{}...{}", printable(head), printable(tail))
}
