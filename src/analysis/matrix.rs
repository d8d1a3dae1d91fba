//! What each read tier promises, and whether the runs of a matrix kept to it.
//!
//! `linearizable` promises just that. The others let a read be old, but still promise that writes
//! and CAS are linearizable among themselves, and that a read returns something that was written.
//! Every tier promises that no acknowledged write is lost. Only a set can show such a loss, since
//! a register's next write hides it.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::reason::{qualification, reason};
use super::stats::{self, Summary};
use super::stored::StoredRun;
use crate::check::{self, Analysis, Status, Verdict, ViolationKind};
use crate::history::{self, Function, History, Operation, Outcome, ReadOptions, ValueId};
use crate::store::matrix::{Cell, SetRun};
use crate::store::{self, Served};
use crate::workload::{Tier, register, set};

/// Whether a promise was kept, and why not.
pub type Judgement = (Status, Option<String>);

/// Whether this workload's histories can be checked while reads are allowed to be stale.
pub fn allows_stale_reads(workload: &str) -> bool {
    [register::NAME, set::NAME].contains(&workload)
}

/// Whether the run in `folder` kept the tier's promise.
pub fn judge(tier: Tier, run: &StoredRun, folder: &Path) -> Result<Judgement> {
    let StoredRun {
        history, results, ..
    } = run;
    let analysis = &results.analysis;
    if analysis.verdict == Verdict::Valid {
        return Ok((Status::Held, None));
    }
    if analysis.verdict == Verdict::Unknown {
        return Ok((Status::Unknown, reason(results)));
    }
    if tier == Tier::Linearizable || !results.ending.crashes.is_empty() {
        return Ok((Status::Broken, reason(results)));
    }
    let kind = analysis.violation.as_ref().map(|violation| violation.kind);
    let (weaker, preface) = match analysis.model.as_str() {
        register::NAME => {
            if let Some(read) = invented(history) {
                let reason = format!(
                    "the read at event {} returned {}, which nothing had written",
                    read.index,
                    history.show(read.value)
                );
                return Ok((Status::Broken, Some(reason)));
            }
            let preface = "its writes and CAS are not linearizable even without its reads: ";
            (without_reads(folder)?, preface)
        }
        // Only the run's own check knows which nodes had caught up, or had left the cluster.
        set::NAME if kind != Some(ViolationKind::StaleRead) => (analysis.clone(), ""),
        // By default, the reads of a set may be stale.
        set::NAME => (check::check(history, &check::Options::default()), ""),
        workload => {
            let why = format!(
                "the checks of the {workload} workload cannot tell a stale read, which this tier allows, from a worse violation"
            );
            return Ok((Status::Unknown, Some(why)));
        }
    };
    if let Some(violation) = weaker.violation {
        let reason = format!("{preface}{}", violation.summary);
        return Ok((Status::Broken, Some(reason)));
    }
    // The violation hid the run's doubts from its verdict, and here they count again.
    let doubt = qualification(&results.ending).or(weaker.keys.why_unsettled);
    let status = doubt.as_ref().map_or(Status::Held, |_| Status::Unknown);
    Ok((status, doubt))
}

/// Fills a cell with the figures and the judgement of its own run, which is in `folder`.
pub fn fill(cell: Cell, tier: Tier, run: &StoredRun, folder: &Path) -> Result<Cell> {
    let StoredRun {
        history,
        results,
        beliefs,
        ..
    } = run;
    let periods = stats::periods(history);
    let nodes = stats::nodes(run, &periods);
    let figures = stats::period_stats(history, beliefs, &periods, &nodes);
    let mut availability = BTreeMap::<_, Served>::new();
    for ((side, _), served) in stats::by_side(&periods, &figures, &nodes) {
        *availability.entry(side).or_default() += served;
    }
    let analysis = &results.analysis;
    let model = check::model(&analysis.model);
    let only_reads =
        |op: &&Operation| model.is_some_and(|model| !(model.access)(history, op).changes);
    let reads = Summary::by_function(history, history.operations().iter().filter(only_reads));
    let commonest = reads.values().max_by_key(|reads| reads.served);
    let latency = commonest.and_then(|reads| reads.latency);
    let (promise, reason) = judge(tier, run, folder)?;
    Ok(Cell {
        promise,
        reason,
        verdict: analysis.verdict,
        violation: analysis.violation.as_ref().map(|violation| violation.kind),
        ops: analysis.ops,
        guarantees: analysis.guarantees.clone(),
        availability,
        read_p50_ms: latency.map(|latency| latency.p50),
        read_p99_ms: latency.map(|latency| latency.p99),
        failure: results.ending.failure.clone(),
        set: set_run(&cell.folder, run),
        ..cell
    })
}

/// The counts of a run in the folder `name`, if its workload was the set. Only its final reads
/// tell a lost element from a stale one.
fn set_run(name: &str, run: &StoredRun) -> Option<SetRun> {
    let analysis = Some(&run.results.analysis).filter(|analysis| analysis.model == set::NAME)?;
    run.results.ending.final_reads_from?;
    let count = |fact| analysis.facts.get(fact).and_then(Value::as_u64);
    Some(SetRun {
        folder: name.into(),
        lost: count("lost")?,
        // A stale element was not lost, since some later read has it.
        kept: count("kept")? + count("stale")?,
    })
}

/// Lets the judgement of the set's run under the same fault count towards a cell's promise.
pub fn add_set_judgement(cell: &mut Cell, name: &str, (status, reason): Judgement) {
    if status > cell.promise {
        cell.promise = status;
        cell.reason = reason.map(|reason| format!("in {name}, {reason}"));
    }
}

/// Invalid only if a tier broke its promise, and valid only if every run was made.
pub fn verdict(cells: &[Cell], complete: bool) -> Verdict {
    match cells.iter().map(|cell| cell.promise).max() {
        Some(Status::Broken) => Verdict::Invalid,
        Some(Status::Held) if complete => Verdict::Valid,
        _ => Verdict::Unknown,
    }
}

/// The first read of a value that no write or CAS had begun to store, or that only a failed one had.
fn invented(history: &History) -> Option<&Operation> {
    let mut written = HashSet::new();
    let mut changes = history
        .operations()
        .iter()
        .filter(|op| op.function != Function::Read && op.outcome != Outcome::Fail)
        .peekable();
    let mut reads: Vec<_> = history
        .operations()
        .iter()
        .filter(|op| op.function == Function::Read && op.outcome == Outcome::Ok)
        .collect();
    reads.sort_by_key(|read| read.ret);
    reads.into_iter().find(|read| {
        while let Some(change) = changes.next_if(|change| change.call < read.ret) {
            written.insert((change.key, change.value));
        }
        read.value != ValueId::NIL && !written.contains(&(read.key, read.value))
    })
}

fn without_reads(folder: &Path) -> Result<Analysis> {
    #[derive(Deserialize)]
    struct Event {
        f: String,
    }
    let mut changes = String::new();
    for line in BufReader::new(File::open(folder.join(store::HISTORY))?).lines() {
        let line = line?;
        if serde_json::from_str::<Event>(&line)?.f != Function::Read.name() {
            changes.extend([&line, "\n"]);
        }
    }
    let history = history::read(changes.as_bytes(), &ReadOptions::default())?;
    Ok(check::check(&history, &check::Options::default()))
}
