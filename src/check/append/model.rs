//! The model's entry in the list, and its one check.

use std::collections::BTreeMap;

use serde_json::json;

use super::anomaly::Anomaly;
use super::level::Level;
use super::transactions::{Action, Append, NONE, Transactions, recorded};
use super::{cycles, dependencies, explain, reads};
use crate::check::analysis::{Analysis, Table};
use crate::check::checks::{Access, Check, Incremental, Model};
use crate::check::options::{ModelOptions, Options};
use crate::check::pace::Pace;
use crate::check::stopped::Stopped;
use crate::check::violation::Violation;
use crate::history::{Data, History, Operation, excerpt};

pub(in crate::check) const MODEL: Model = Model {
    name: "append",
    levels: &Level::NAMES,
    alike_rules: &[],
    judges_compactions: false,
    recognises,
    checks,
    access,
};

/// The first part of each of a transaction's steps.
fn verbs<'a>(history: &'a History, operation: &'a Operation) -> impl Iterator<Item = &'a str> {
    let steps = recorded(history, operation).items().into_iter().flatten();
    steps.filter_map(|step: Data<'a>| step.items()?.next()?.as_str())
}

/// Real files name their transactions anything or nothing, so the steps decide: the first that is
/// not a read must be an append.
fn recognises(history: &History) -> bool {
    let operations = history.operations().iter();
    let mut verbs = operations
        .flat_map(|operation| verbs(history, operation))
        .peekable();
    verbs.peek().is_some()
        && verbs
            .find(|&verb| verb != "r")
            .is_none_or(|verb| verb == "append")
}

fn access(history: &History, operation: &Operation) -> Access {
    let has = |wanted| verbs(history, operation).any(|verb| verb == wanted);
    Access {
        observes: has("r"),
        changes: has("append"),
    }
}

fn checks(promised: &ModelOptions) -> Vec<Box<dyn Check>> {
    let name = promised.consistency.as_deref().unwrap_or(Level::NAMES[0]);
    let level = Level::ALL.into_iter().find(|level| level.name() == name);
    let level = level.ok_or_else(|| {
        format!(
            "`{}` is not one of the levels {}",
            excerpt(name),
            Level::NAMES.join(", ")
        )
    });
    vec![Box::new(Isolation { level })]
}

struct Isolation {
    level: Result<Level, String>,
}

impl Check for Isolation {
    fn name(&self) -> &'static str {
        "isolation"
    }

    fn check(&self, history: &History, _: &Options) -> Analysis {
        let claim = self
            .level
            .as_ref()
            .map_or("isolated", |level| level.claim());
        let start = || Analysis::new(MODEL.name, claim, history);
        let all = match Transactions::new(history) {
            Ok(all) => all,
            Err(why) => return Stopped::Malformed(why).unsettle(start()),
        };
        let judged = self.level.clone().and_then(|level| {
            let proofs = proofs(&all)?;
            let mut steps = (0..all.count()).flat_map(|at| all.steps(at));
            if !steps.any(|step| matches!(step.action, Action::Read(_))) {
                return Err("no transaction with a read succeeded".to_owned());
            }
            Ok(judge(start(), level, &all, proofs))
        });
        judged.unwrap_or_else(|why| start().unsettled(why))
    }

    fn monitor(&self) -> Option<Box<dyn Incremental>> {
        let level = self.level.clone().ok()?;
        Some(Box::new(Prefixes {
            level,
            pace: Pace::default(),
        }))
    }
}

/// Checks the transactions so far, as often as is cheap.
struct Prefixes {
    level: Level,
    pace: Pace,
}

impl Incremental for Prefixes {
    fn update(&mut self, _: &History, _: usize) {}

    fn violated(&mut self, history: &History) -> bool {
        // Only a level that respects real time forbids reading an append that is yet to be invoked.
        let is_final =
            |anomaly| anomaly != Anomaly::NeverWritten || self.level == Level::StrictSerializable;
        self.pace.when_due(|| {
            let proofs = Transactions::new(history).and_then(|all| proofs(&all));
            let mut anomalies = proofs.into_iter().flat_map(BTreeMap::into_keys);
            anomalies.any(|anomaly| self.level.forbids(anomaly) && is_final(anomaly))
        })
    }
}

/// A proof of each anomaly that was found, whichever levels forbid it.
fn proofs(all: &Transactions<'_>) -> Result<BTreeMap<Anomaly, Violation>, String> {
    let mut proofs = BTreeMap::new();
    for (anomaly, case) in reads::find(all) {
        proofs.insert(anomaly, explain::case(all, anomaly, case));
    }
    for (anomaly, cycle) in cycles::find(dependencies::graph(all), all.count() as usize) {
        let proof = explain::cycle(all, anomaly, cycle).ok_or_else(|| {
            format!(
                "a {} cycle was found but not confirmed, which is a bug in netsplit",
                anomaly.name()
            )
        })?;
        proofs.insert(anomaly, proof);
    }
    Ok(proofs)
}

fn judge(
    mut analysis: Analysis,
    level: Level,
    all: &Transactions<'_>,
    proofs: BTreeMap<Anomaly, Violation>,
) -> Analysis {
    let names = |forbidden: bool| -> Vec<&str> {
        let anomalies = proofs
            .keys()
            .filter(|&&anomaly| level.forbids(anomaly) == forbidden);
        anomalies.map(|anomaly| anomaly.name()).collect()
    };
    let (forbidden, allowed) = (names(true), names(false));
    let mut held = Level::ALL.to_vec();
    held.retain(|level| !proofs.keys().any(|&anomaly| level.forbids(anomaly)));
    let is_strongest = |level: &&Level| {
        !held
            .iter()
            .any(|other| other != *level && other.implies(**level))
    };
    let strongest: Vec<_> = held
        .iter()
        .filter(is_strongest)
        .map(|level| level.name())
        .collect();
    let is_unread =
        |append: &&Append| append.list == NONE && all.committed[append.transaction as usize];

    if !forbidden.is_empty() {
        analysis
            .notes
            .push(format!("Anomalies: {}.", forbidden.join(", ")));
    }
    if !allowed.is_empty() {
        analysis.notes.push(format!(
            "Anomalies that {} allows: {}.",
            level.name(),
            allowed.join(", ")
        ));
    }
    analysis.notes.push(match strongest[..] {
        [] => "No level held, not even read-committed.".to_owned(),
        [only] => format!("The strongest level that held is {only}."),
        _ => format!(
            "The strongest levels that held are {}.",
            strongest.join(" and ")
        ),
    });
    let facts = [
        ("consistency", json!(level.name())),
        ("anomalies", json!(forbidden)),
        ("allowed_anomalies", json!(allowed)),
        ("strongest_level", json!(strongest.first())),
        (
            "levels_held",
            held.iter().map(|level| level.name()).collect(),
        ),
        (
            "unread_appends",
            json!(all.appends.iter().filter(is_unread).count()),
        ),
    ];
    analysis.add_facts(facts);
    analysis.tables.push(levels_table(&proofs));
    if !proofs.is_empty() {
        analysis.tables.push(anomalies_table(&proofs));
    }
    match proofs
        .into_iter()
        .find(|&(anomaly, _)| level.forbids(anomaly))
    {
        Some((_, violation)) => analysis.with_violation(violation),
        None => analysis,
    }
}

fn table<const N: usize>(
    title: &str,
    columns: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Table {
    Table {
        title: title.to_owned(),
        columns: columns.map(str::to_owned).into(),
        rows: rows.map(Vec::from).collect(),
    }
}

fn levels_table(proofs: &BTreeMap<Anomaly, Violation>) -> Table {
    let row = |level: Level| {
        let forbidden = proofs.keys().filter(|&&anomaly| level.forbids(anomaly));
        let names: Vec<_> = forbidden.map(|anomaly| anomaly.name()).collect();
        let status = if names.is_empty() { "held" } else { "broken" };
        [level.name().to_owned(), status.to_owned(), names.join(", ")]
    };
    table(
        "Consistency levels",
        ["Level", "Result", "Broken by"],
        Level::ALL.into_iter().map(row),
    )
}

fn anomalies_table(proofs: &BTreeMap<Anomaly, Violation>) -> Table {
    /// A cycle may be as long as the history.
    const MOST_EDGES: usize = 8;
    let row = |(anomaly, proof): (&Anomaly, &Violation)| {
        let edges = proof.edges.iter().take(MOST_EDGES);
        let sentences: Vec<&str> = edges.map(|edge| &*edge.sentence).collect();
        let example = match proof.edges.len() {
            0 => proof.explanation.clone(),
            1..=MOST_EDGES => sentences.join(" "),
            length => format!(
                "{} The cycle has {length} edges in all.",
                sentences.join(" ")
            ),
        };
        [anomaly.name().to_owned(), example]
    };
    table("Anomalies", ["Anomaly", "Example"], proofs.iter().map(row))
}
