//! The text that `wait log` looks for.

use std::fmt::{self, Display, Formatter};

use anyhow::{Result, ensure};

/// Some words of a log line. Only letters and digits are compared, in either case, so that it does
/// not matter how a plan spaces or quotes them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Phrase {
    written: String,
    compared: String,
}

impl Phrase {
    /// The phrase with this text.
    pub fn new(written: String) -> Result<Phrase> {
        let compared = letters_and_digits(&written);
        ensure!(
            !compared.is_empty(),
            "expected some words of a log line, before any option"
        );
        Ok(Phrase { written, compared })
    }

    /// Whether a line has it.
    pub fn is_in(&self, line: &[u8]) -> bool {
        letters_and_digits(&String::from_utf8_lossy(line)).contains(&self.compared)
    }
}

impl Display for Phrase {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}

fn letters_and_digits(text: &str) -> String {
    let lower = text.chars().flat_map(char::to_lowercase);
    lower.filter(|c| c.is_alphanumeric()).collect()
}
