//! The name of each guarantee.

pub(super) const ORDERED: &str = "ordered";
pub(super) const UNIQUE: &str = "unique";
pub(super) const RELIABLE: &str = "reliable";
pub(super) const ATOMIC: &str = "atomic";
pub(super) const RESUMABLE: &str = "resumable";
pub(super) const BOOKMARKABLE: &str = "bookmarkable";
pub(super) const PREVIOUS_VALUES: &str = "previous-values";
pub(super) const ACCURATE: &str = "accurate";
pub(super) const PROGRESS_FROM_START: &str = "progress-from-start";

/// Each rule, and what it is tried on.
pub(super) const RULES: [(&str, &str); 9] = [
    (ORDERED, "Events"),
    (UNIQUE, "Events"),
    (RELIABLE, "Events"),
    (ATOMIC, "Events that share a revision with the one before"),
    (RESUMABLE, "Watches from a given revision"),
    (BOOKMARKABLE, "Reports of a watch's progress"),
    (PREVIOUS_VALUES, "Previous values"),
    (ACCURATE, "Events"),
    (PROGRESS_FROM_START, "Reports of a watch's progress"),
];

/// Whether a kind of violation is one of these guarantees.
pub fn is_rule(kind: &str) -> bool {
    RULES.iter().any(|(rule, _)| *rule == kind)
}

/// Those that need to know what the store held.
pub(super) const NEED_THE_STORE: [&str; 6] = [
    RELIABLE,
    ATOMIC,
    RESUMABLE,
    BOOKMARKABLE,
    PREVIOUS_VALUES,
    ACCURATE,
];

/// A missed event may be a watch's first, and a watch that goes back may meet an event that it has had.
pub(super) const ALIKE: &[&[&str]] = &[&[RELIABLE, RESUMABLE], &[ORDERED, UNIQUE]];
