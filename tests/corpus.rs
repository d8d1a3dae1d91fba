//! Public histories with known verdicts, which are not part of the repository.
//!
//! `NETSPLIT_CORPUS=FOLDER cargo test --test corpus`, where `FOLDER/verdicts.tsv` has a path and
//! `valid` or `invalid` on each line.

use std::path::PathBuf;
use std::{env, fs};

use netsplit::check::{Options, Status, ViolationKind, check};
use netsplit::history::{self, History, ReadOptions};

fn folder() -> PathBuf {
    env::var_os("NETSPLIT_CORPUS")
        .expect("NETSPLIT_CORPUS names the corpus folder")
        .into()
}

fn read(file: &str) -> History {
    history::read_path(&folder().join(file), &ReadOptions::default())
        .unwrap_or_else(|error| panic!("{file}: {error}"))
}

#[test]
fn every_history_gets_its_verdict_before_and_after_export() {
    let verdicts = fs::read_to_string(folder().join("verdicts.tsv")).unwrap();
    let rows = verdicts.lines().filter_map(|line| line.split_once('\t'));
    let rows: Vec<_> = rows
        .filter(|(_, verdict)| verdict.ends_with("valid"))
        .collect();
    assert!(rows.len() >= 123, "only {} verdicts", rows.len());
    for (file, verdict) in rows {
        let history = read(file);
        assert_eq!(history.warnings(), [""; 0], "{file}");
        let analysis = check(&history, &Options::default());
        assert_eq!(analysis.verdict.to_string(), verdict, "{file}");
        let mut edn = Vec::new();
        history::write_edn(&history, &mut edn).unwrap();
        let exported = history::read(&edn[..], &ReadOptions::default()).unwrap();
        assert_eq!(check(&exported, &Options::default()), analysis, "{file}");
    }
}

#[test]
fn the_2014_stale_read_is_explained_and_is_sequential() {
    let analysis = check(&read("stale-read-2014.log"), &Options::default());
    assert_eq!(analysis.witness, Some(vec![48, 58, 62]));
    assert_eq!(analysis.guarantees.sequential.status, Status::Held);
    let violation = analysis.violation.unwrap();
    assert_eq!(violation.kind, ViolationKind::StaleRead);
    assert!(violation.fault.unwrap().starts_with("start: Cut off"));
}
