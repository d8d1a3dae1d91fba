//! Opening a run folder, or a bare history, to judge it afresh.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::compaction;
use super::logs::{Focus, Logs};
use super::verdict::{judge_run, weigh};
use crate::check::{self, Analysis};
use crate::history::{self, History, Operation, ReadOptions};
use crate::store::{Belief, Ending, HISTORY, LEADERS, MANIFEST, Manifest, PLAN, RESULTS, Results};
use crate::store::{read_json, read_json_lines, read_stored, refuse_special};

/// A history with its verdict, and whatever its run folder adds.
pub struct StoredRun {
    /// The operations and the nemesis's notes.
    pub history: History,
    /// The verdict of a fresh check, with the run's qualifications.
    pub results: Results,
    /// Who each node believed was leader, in order of time. Empty for a bare history.
    pub beliefs: Vec<Belief>,
    /// The plan as carried out.
    pub plan: Option<String>,
    /// The nodes' logs, once [`StoredRun::with_logs`] has read them.
    pub logs: Logs,
}

impl StoredRun {
    /// Opens and checks a run folder, or any file or folder that [`history::read_path`] reads.
    pub fn open(
        path: &Path,
        reading: &ReadOptions,
        checking: &check::Options,
    ) -> Result<StoredRun> {
        if !path.join(MANIFEST).exists() {
            return Ok(StoredRun::bare(
                history::read_path(path, reading)?,
                checking,
            ));
        }
        let manifest = Manifest::read(path)?;
        let ending = if path.join(RESULTS).exists() {
            read_json(&path.join(RESULTS))?
        } else {
            let doubt = "the run never finished, so its final reads and qualifications are missing";
            Ending {
                doubts: vec![doubt.into()],
                ..Ending::default()
            }
        };
        StoredRun::assemble(path, manifest, ending, reading, checking)
    }

    /// Checks a history that has no run folder.
    pub fn bare(history: History, checking: &check::Options) -> StoredRun {
        let analysis = check::check(&history, checking);
        StoredRun::checked(history, analysis)
    }

    /// A history that has no run folder, with what a check found.
    pub fn checked(history: History, analysis: Analysis) -> StoredRun {
        StoredRun {
            history,
            results: weigh(analysis, Ending::default(), None),
            beliefs: Vec::new(),
            plan: None,
            logs: Logs::default(),
        }
    }

    /// Checks the history of the run in `folder`, which ended as `ending` says.
    pub fn assemble(
        folder: &Path,
        manifest: Manifest,
        mut ending: Ending,
        reading: &ReadOptions,
        checking: &check::Options,
    ) -> Result<StoredRun> {
        let history = read_history(folder, reading)?;
        // `ending` says why a run ended before its load began, unless the file was emptied.
        if is_blank(folder)
            && ending.failure.is_none()
            && !ending.interrupted
            && manifest.workload() != crate::store::NO_WORKLOAD
        {
            ending.doubts.push("no operation was recorded".into());
        }
        if check::model(manifest.workload()).is_some_and(|model| model.judges_compactions) {
            ending.automatic_compaction |= compaction::may_be_automatic(&manifest, folder)?;
        }
        let results = judge_run(&history, ending, manifest, checking)?;
        StoredRun::complete(folder, history, results)
    }

    /// Opens the folder of a run whose results are known, without checking it again.
    pub fn judged(folder: &Path, results: Results) -> Result<StoredRun> {
        StoredRun::complete(folder, read_history(folder, &Default::default())?, results)
    }

    fn complete(folder: &Path, history: History, results: Results) -> Result<StoredRun> {
        // Neither file bears on the verdict, so a folder that was passed on without them still opens.
        let present = |name| Some(folder.join(name)).filter(|path| path.exists());
        Ok(StoredRun {
            history,
            results,
            beliefs: present(LEADERS).map_or(Ok(Vec::new()), |path| read_json_lines(&path))?,
            plan: present(PLAN).map(|path| read_stored(&path)).transpose()?,
            logs: Logs::default(),
        })
    }

    /// Adds the logs in the run's `folder`, or those of their lines that matter most.
    pub fn with_logs(mut self, folder: &Path) -> Result<StoredRun> {
        let zero = self.results.ending.time_zero.as_ref();
        let zero = zero.and_then(|zero| zero.parse::<jiff::Timestamp>().ok());
        let focus = Focus {
            proof: self.witness_times(),
            faults: in_order(self.history.notes().iter().map(|note| note.time)),
        };
        self.logs = Logs::read(folder, zero.map(|zero| zero.as_microsecond()), &focus)?;
        Ok(self)
    }

    /// The operations of the proof, the impossible one last.
    pub fn witness(&self) -> Vec<&Operation> {
        let indexes = self.results.analysis.witness.iter().flatten();
        indexes
            .filter_map(|index| self.history.operation(*index))
            .collect()
    }

    /// When they began and completed, in rising order.
    pub(super) fn witness_times(&self) -> Vec<i64> {
        let witness = self.witness().into_iter();
        in_order(witness.flat_map(|op| [op.time(), op.completion_time()]))
    }

    /// Tells whether an operation tries a change.
    pub(super) fn changes(&self) -> impl Fn(&Operation) -> bool {
        let model = check::model(&self.results.analysis.model);
        move |op| model.is_some_and(|model| (model.access)(&self.history, op).changes)
    }
}

fn in_order(times: impl Iterator<Item = Option<u64>>) -> Vec<i64> {
    let times = times.filter_map(|time| i64::try_from(time?).ok());
    times.sorted_unstable().collect()
}

fn is_blank(folder: &Path) -> bool {
    let file = folder.join(HISTORY).metadata();
    file.is_ok_and(|file| file.len() == 0)
}

fn read_history(folder: &Path, reading: &ReadOptions) -> Result<History> {
    refuse_special(&folder.join(HISTORY))?;
    if is_blank(folder) {
        return Ok(History::default());
    }
    Ok(history::read_path(folder, reading)?)
}
