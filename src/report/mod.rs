//! A stored run as terminal text or HTML.

pub mod terminal;
