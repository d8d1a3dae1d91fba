//! The `watch` model: the `kv` rules, and then those of the watches.

use serde::Deserialize;

use super::api::{Call, Polled};
use super::delivery::{Changes, Delivery};
use super::rules::{self, NEED_THE_STORE, RULES};
use super::streams::{self, Received, Watchers};
use crate::check::analysis::{Analysis, Table};
use crate::check::checks::{Access, Check, Incremental, Model};
use crate::check::findings::Findings;
use crate::check::kv::{self, Compactions, Span, quoted, span};
use crate::check::limits::Limits;
use crate::check::monitor::recheck;
use crate::check::options::{ModelOptions, Options};
use crate::check::stopped::Stopped;
use crate::history::{History, Operation, counted};

pub(crate) const MODEL: Model = Model {
    name: "watch",
    levels: &[],
    alike_rules: rules::ALIKE,
    judges_compactions: true,
    recognises: |history| {
        let is_known = |name| Call::NAMES.contains(&name) || kv::Call::NAMES.contains(&name);
        history.names().any(|name| name == "watch") && history.names().all(is_known)
    },
    checks: |promised| vec![Box::new(Watches(promised.clone()))],
    access: |history, operation| match history.name(operation) {
        // A node that is cut off answers a poll as well as any, so a poll shows nothing of service.
        name if Call::NAMES.contains(&name) => Access::default(),
        _ => kv::access(history, operation),
    },
};

/// The rules share one replay, so they are one [`Check`] with several names.
struct Watches(ModelOptions);

impl Check for Watches {
    fn name(&self) -> &'static str {
        "watch"
    }

    /// A long run's history needs more time than a monitor gives a search.
    fn monitor(&self) -> Option<Box<dyn Incremental>> {
        Some(recheck(
            Box::new(Watches(self.0.clone())),
            Options::default(),
        ))
    }

    fn check(&self, history: &History, options: &Options) -> Analysis {
        let claim = "strictly serializable with correct watches";
        let mut analysis = Analysis::new("watch", claim, history);
        let mut findings = Findings::default();
        let limits = Limits::start(options);
        let ended = judge(history, &self.0, limits, &mut analysis, &mut findings);
        let rules = [&kv::RULES[..], &RULES].concat();
        findings.conclude(ended, analysis, history, &rules, deed)
    }
}

fn judge(
    history: &History,
    promised: &ModelOptions,
    limits: Limits,
    analysis: &mut Analysis,
    findings: &mut Findings,
) -> Result<(), Stopped> {
    let compactions = Compactions::read(history, promised);
    let mut store = kv::judge(
        history,
        &Call::NAMES,
        compactions.as_ref(),
        limits,
        analysis,
        findings,
    )?;
    let watchers = streams::read(history, store.as_mut(), limits, findings)?;
    let changes = store.as_mut().map(|store| Changes::new(store, &watchers));
    if changes.is_none() {
        findings.abandon(&NEED_THE_STORE);
    }
    for watcher in &watchers.all {
        Delivery::check(watcher, &watchers, changes.as_ref(), limits, findings)?;
        for &(received, poll) in &watcher.received {
            if let (Received::Compacted(oldest), Some(compactions)) = (received, &compactions) {
                compactions.account_for(history, oldest - 1, poll, findings);
            }
        }
    }
    tally(&watchers, analysis, findings);
    let is_silent = watchers.all.iter().all(|it| it.received.is_empty());
    let silence = is_silent.then(|| "no watch received anything".to_owned());
    if let Some(why) = watchers.unmet_wait.or(silence) {
        findings.doubt(rules::RELIABLE, why);
    }
    Ok(())
}

/// Counts what the watches received, by where they began.
fn tally(watchers: &Watchers, analysis: &mut Analysis, findings: &mut Findings) {
    let starts = ["Now", "The past", "The future", "Never confirmed"];
    let mut counts = [[0; 4]; 4];
    for watcher in &watchers.all {
        let [watches, events, reports, compacted] =
            &mut counts[match (watcher.created, watcher.asked.from) {
                (None, _) => 3,
                (_, 0) => 0,
                (Some(created), from) if from <= created => 1,
                _ => 2,
            }];
        *watches += 1;
        for (received, _) in &watcher.received {
            match received {
                Received::Event { .. } => *events += 1,
                Received::Progress(_) => *reports += 1,
                Received::Compacted(_) => *compacted += 1,
            }
        }
    }
    let total = |column: usize| counts.iter().map(|row| row[column]).sum();
    for rule in [
        rules::ORDERED,
        rules::UNIQUE,
        rules::RELIABLE,
        rules::ACCURATE,
    ] {
        findings.count(rule, total(1));
    }
    findings.count(rules::BOOKMARKABLE, total(2));
    findings.count(rules::PROGRESS_FROM_START, total(2));
    findings.count(rules::RESUMABLE, counts[1][0] + counts[2][0]);
    findings.count(rules::PREVIOUS_VALUES, 0);
    let row = |(start, counts): (&str, [u64; 4])| {
        let counts = counts.map(|count| count.to_string());
        [start.to_owned()].into_iter().chain(counts).collect()
    };
    let columns = [
        "From",
        "Watches",
        "Events",
        "Reports of progress",
        "Ended by a compaction",
    ];
    let facts = [("watch_events", total(1)), ("compacted_watches", total(3))];
    analysis.add_facts(facts);
    analysis.tables.push(Table {
        title: "Watches".to_owned(),
        columns: columns.map(String::from).into(),
        rows: starts.into_iter().zip(counts).map(row).collect(),
    });
}

/// What an operation did, to follow "process 2".
fn deed(history: &History, operation: &Operation) -> String {
    let Some(Ok(call)) = Call::parse(history.name(operation), history.input(operation)) else {
        return kv::deed(history, operation);
    };
    let stream = quoted(call.stream());
    match &call {
        Call::Watch(open) => match &open.watches[..] {
            [only] => {
                let from = (only.from > 0).then(|| format!(" from revision {}", only.from));
                let keys = span(Span::new(&only.key, &only.end));
                format!(
                    "asked stream {stream} to watch {keys}{}",
                    from.unwrap_or_default()
                )
            }
            many => format!("asked stream {stream} for {} watches", many.len()),
        },
        _ => {
            let polled = Polled::deserialize(history.output(operation)).unwrap_or_default();
            let messages = counted(polled.responses.len() as u64, "message");
            format!("read {messages} from stream {stream}")
        }
    }
}
