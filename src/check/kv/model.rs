//! The `kv` model: its rules, in the order that they are tried.

use super::api::Call;
use super::calls::{self, Calls};
use super::refusals::{self, Compactions};
use super::rules::{ALIKE, COMPACTION, FAILED_REQUEST, REVISIONS, RULES, SERIALIZABLE};
use super::store::Store;
use super::{members, order, replay, words};
use crate::check::analysis::Analysis;
use crate::check::checks::{Access, Check, Incremental, Model};
use crate::check::findings::Findings;
use crate::check::limits::Limits;
use crate::check::monitor::recheck;
use crate::check::options::{ModelOptions, Options};
use crate::check::stopped::Stopped;
use crate::history::{History, Operation, Outcome};

pub(crate) const MODEL: Model = Model {
    name: "kv",
    levels: &[],
    alike_rules: &[ALIKE],
    judges_compactions: true,
    recognises,
    checks: |promised| vec![Box::new(Kv(promised.clone()))],
    access,
};

fn recognises(history: &History) -> bool {
    // Other models have a `txn` too, whose value is a list.
    let is_call = |operation| matches!(calls::call(history, operation), Ok(Some(_)));
    let operations = history.operations();
    (operations.first()).is_some_and(|first| history.input(first).items().is_none())
        && history.names().all(|name| Call::NAMES.contains(&name))
        && operations.iter().any(is_call)
}

pub(crate) fn access(history: &History, operation: &Operation) -> Access {
    let (observes, changes) = match history.name(operation) {
        "range" | "contents" => (true, false),
        "put" | "delete" => (true, true),
        "txn" => {
            let call = calls::call(history, operation).ok().flatten();
            let request = call.and_then(Call::into_request);
            (true, request.is_some_and(|request| request.may_write()))
        }
        _ => (false, false),
    };
    Access { observes, changes }
}

/// The rules share one replay, so they are one [`Check`] with several names.
struct Kv(ModelOptions);

impl Check for Kv {
    fn name(&self) -> &'static str {
        "kv"
    }

    /// A long run's history needs more time than a monitor gives a search.
    fn monitor(&self) -> Option<Box<dyn Incremental>> {
        Some(recheck(Box::new(Kv(self.0.clone())), Options::default()))
    }

    fn check(&self, history: &History, options: &Options) -> Analysis {
        let mut analysis = Analysis::new("kv", "strictly serializable", history);
        let mut findings = Findings::default();
        let compactions = Compactions::read(history, &self.0);
        let limits = Limits::start(options);
        let ended = judge(
            history,
            &[],
            compactions.as_ref(),
            limits,
            &mut analysis,
            &mut findings,
        );
        findings.conclude(ended.map(drop), analysis, history, &RULES, words::deed)
    }
}

/// Tries every rule, passing over the `other` operations. Returns the store if it has one history.
pub(in crate::check) fn judge<'a>(
    history: &'a History,
    other: &[&str],
    compactions: Option<&Compactions>,
    limits: Limits,
    analysis: &mut Analysis,
    findings: &mut Findings,
) -> Result<Option<Store<'a>>, Stopped> {
    let mut store = Store::new(Calls::read(history, other)?);
    let calls = &store.calls;
    if calls.by_revision.is_empty() {
        return Err(Stopped::Undecided(
            "no request to the store succeeded".to_owned(),
        ));
    }
    let writes = calls
        .summaries
        .iter()
        .filter(|summary| summary.wrote)
        .count();
    let unacknowledged = calls.unacknowledged.iter();
    let failed = unacknowledged.filter(|(it, _)| calls.operation(*it).outcome == Outcome::Fail);
    let failed = failed.count();
    let unknown = calls.unacknowledged.len() - failed;
    findings.count(SERIALIZABLE, calls.by_revision.len() as u64);
    findings.count(REVISIONS, writes as u64);
    findings.count(FAILED_REQUEST, failed as u64);
    findings.count(COMPACTION, 0);

    // Members that diverge break most rules. The replay goes first, since it can name the cause.
    let mut by_revisions = Findings::default();
    let fork = order::one_write_each(calls, &mut by_revisions);
    let replayed = replay::replay(&mut store, fork, limits, findings);
    findings.extend(by_revisions);
    if matches!(replayed, Ok(false)) {
        findings.abandon(&[SERIALIZABLE, FAILED_REQUEST]);
    }
    order::real_time(&store.calls, findings);
    refusals::judge(&store.calls, compactions, findings)?;
    analysis
        .tables
        .extend(members::compare(&store.calls, findings)?);
    let facts = [
        ("acknowledged_writes", writes),
        ("refused_writes", failed),
        ("unknown_writes", unknown),
        ("unknown_writes_seen", store.took.len()),
    ];
    analysis.add_facts(facts);
    // The other rules take no time to speak of, so they were tried even if the replay was stopped.
    Ok(replayed?.then_some(store))
}
