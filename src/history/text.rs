//! Users' text and counts, made fit to print.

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

/// The first `most` characters of `text`, none of which can reorder or hide what follows.
pub fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// `text`, printable and short enough to quote in a sentence. Both ends stay, since long values
/// often differ only in a suffix.
pub(crate) fn excerpt(text: &str) -> String {
    if text.chars().nth(60).is_none() {
        return printable(text);
    }
    let tail = text.char_indices().nth_back(19).map_or(0, |(at, _)| at);
    clip(text, 40) + &printable(&text[tail..])
}

/// `1 key` or `2 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
