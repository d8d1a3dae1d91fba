//! The manual's own commands and links. `docs/contributing.md` has the rules for its code blocks.

mod commands;
mod page;

use std::path::Path;

use self::commands::follow;
use self::page::{Page, ROOT, pages};

#[track_caller]
fn assert_none(problems: Vec<String>) {
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

fn tutorial() -> Page {
    Page::read(&Path::new(ROOT).join("docs/tutorial.md"))
}

/// A page that stands beside the real ones.
fn sample(text: &str) -> Page {
    Page::parse(&Path::new(ROOT).join("docs/sample.md"), text)
}

#[test]
fn the_tutorial_works_as_written() {
    assert_none(follow(&tutorial()).err().into_iter().collect());
}

#[test]
fn the_other_pages_commands_work_or_are_marked_and_parse() {
    let tutorial = tutorial();
    let others = pages()
        .into_iter()
        .filter(|page| page.path != tutorial.path);
    assert_none(others.filter_map(|page| follow(&page).err()).collect());
}

#[test]
fn every_link_and_anchor_resolves() {
    assert_none(pages().iter().flat_map(Page::broken_links).collect());
}

#[test]
fn a_wrong_or_unmarked_command_is_noticed() {
    let check = "netsplit check tests/fixtures/etcd-0.4.1.jsonl";
    let marked = "sh\n# Not run by the tests: it is slow.";
    for (block, problem) in [
        (format!("sh\n{check} # invalid"), None),
        (format!("sh\n{check}"), Some("should exit 0")),
        (format!("console\n$ {check}\ninvalid: stale"), None),
        (format!("console\n$ {check}\nvalid"), Some("should exit 0")),
        ("sh\ntrue # invalid".into(), Some("should exit 1")),
        (format!("text\n{check}"), Some("label this block")),
        (format!("{marked}\nscripts/run --time 1h -- --flag"), None),
        (format!("{marked}\nscripts/run --tiem 1h"), Some("--tiem")),
        (
            format!("{marked}\nnetsplit hunt \\\n--nodes many"),
            Some("invalid value 'many'"),
        ),
    ] {
        match (follow(&sample(&format!("```{block}\n```"))), problem) {
            (Ok(()), None) => {}
            (Err(cause), Some(problem)) if cause.contains(problem) => {}
            (outcome, _) => panic!("{block}: {outcome:?}"),
        }
    }
}

#[test]
fn a_broken_link_is_noticed() {
    let sound = "# What \"it\" is\n[a](#what-it-is) [b](../README.md#limits) [c](images)";
    assert_none(sample(sound).broken_links());
    let broken = "[a](#absent) [b](../README.md#absent) [c](absent.md)\n[d]: absent.md";
    assert_eq!(sample(broken).broken_links().len(), 4);
}
