//! The name of each rule.

pub(super) const SERIALIZABLE: &str = "strict-serializable";
pub(super) const REVISIONS: &str = "revisions";
pub(super) const FAILED_REQUEST: &str = "failed-request";
pub(super) const COMPACTION: &str = "compaction";
pub(super) const MEMBERS_AGREE: &str = "members-agree";

/// Each rule, and what it is tried on.
pub(in crate::check) const RULES: [(&str, &str); 5] = [
    (SERIALIZABLE, "Replies replayed in order of revision"),
    (REVISIONS, "Acknowledged writes"),
    (FAILED_REQUEST, "Refused writes"),
    (
        COMPACTION,
        "Uses of a revision after a compaction, and refusals of one",
    ),
    (MEMBERS_AGREE, "Pairs of members compared"),
];

/// Replies that fit no single sequence of revisions break any of these.
pub(super) const ALIKE: &[&str] = &[SERIALIZABLE, REVISIONS, FAILED_REQUEST, MEMBERS_AGREE];
