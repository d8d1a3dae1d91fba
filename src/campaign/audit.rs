//! Which known bugs a server program has, decided by running the plan of each.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use super::trial::trial;
use crate::check::Verdict;
use crate::fault::parse_plan;
use crate::lab::NodeId;
use crate::plan::{BUILT_IN, Bug};
use crate::run::{BadInput, Subject, Test};
use crate::store::audit::{Finding, Findings};
use crate::store::{self, Folder, Results, Spec, read_text};
use crate::system::{self, SYSTEMS};

/// The kind of violation that a node's unasked death is.
const CRASH: &str = "crash";
/// A busy machine can make one run miss a deadline, which says nothing of the program.
const SPARE_RUNS: usize = 1;

/// An audit whose plans have been chosen.
pub struct Audit {
    spec: Spec,
    plans: Vec<BugPlan>,
}

struct BugPlan {
    name: String,
    /// What `--plan` calls it.
    source: PathBuf,
    system: String,
    bug: Bug,
    counts: Vec<Count>,
}

/// A count in the results of a run that has reached a bug's trigger.
struct Count {
    /// Its field in the JSON, such as `renewals` or `relay.held`.
    name: String,
    least: u64,
}

impl Count {
    /// Reads a list such as `acknowledged_writes >= 3, watch_events`.
    fn list(text: &str) -> Result<Vec<Count>> {
        let count = |text: &str| {
            let (name, least) = text.split_once(">=").unwrap_or((text, "1"));
            let name = name.trim().to_owned();
            let least = (least.trim().parse().ok())
                .filter(|_| !name.is_empty() && !name.contains([' ', '<', '=', '>']))
                .with_context(|| {
                    format!(
                        "expected a fact as NAME or NAME >= N, not {:?}",
                        text.trim()
                    )
                })?;
            Ok(Count { name, least })
        };
        text.split(',').map(count).collect()
    }
}

impl BugPlan {
    /// Reads a built-in plan or a file. `None` if it declares no bug.
    fn read(source: &Path) -> Result<Option<BugPlan>> {
        let read = || {
            let text = match BUILT_IN.iter().find(|(name, _)| source == Path::new(name)) {
                Some((_, text)) => (*text).to_owned(),
                None => read_text(source)?,
            };
            let settings = parse_plan(&text)?.settings;
            let system = settings.into_iter().find(|line| line.name == "system");
            let name = source.file_stem().unwrap_or_default();
            let Some(bug) = Bug::declared(&text)? else {
                return Ok(None);
            };
            anyhow::Ok(Some(BugPlan {
                counts: bug
                    .needs_fact
                    .as_deref()
                    .map_or(Ok(Vec::new()), Count::list)?,
                name: name.to_string_lossy().into(),
                source: source.into(),
                system: system.map_or(SYSTEMS[0].name.into(), |line| line.value),
                bug,
            }))
        };
        read().with_context(|| format!("the plan {}", source.display()))
    }

    /// Runs the plan until it shows a violation, or has missed as often as its bug asks.
    async fn run(&self, spec: &Spec, folder: &Folder, stop: &CancellationToken) -> Finding {
        let Bug { runs: wanted, .. } = self.bug;
        let mut spec = Spec {
            plan: Some(self.source.clone()),
            ..spec.clone()
        };
        let mut finding = Finding {
            name: self.name.clone(),
            symptom: self.bug.symptom.clone(),
            upstream: self.bug.upstream.clone(),
            ..Finding::default()
        };
        let mut misses = 0;
        while misses < wanted && finding.runs < wanted + SPARE_RUNS && !stop.is_cancelled() {
            let out = folder.path().join(&self.name);
            let out = out.join((finding.runs + 1).to_string());
            let results = match trial(&spec, None, &out, stop).await {
                Ok(results) => results,
                Err(_) if stop.is_cancelled() => break,
                Err(error) => {
                    let text = format!("{error:#}");
                    finding.failure = (!error.is::<BadInput>()).then(|| text.clone());
                    finding.reason = Some(text);
                    return finding;
                }
            };
            spec.seed = spec.seed.map(|seed| seed.wrapping_add(1));
            finding.runs += 1;
            finding.folder = Some(out.clone());
            finding.failure.clone_from(&results.ending.failure);
            match results.analysis.verdict {
                Verdict::Valid => match untriggered(self, &results, &out) {
                    Some(why) => {
                        finding.reason = Some(format!("the trigger was not reached: {why}"))
                    }
                    None => misses += 1,
                },
                Verdict::Unknown => finding.reason = Some(why_unknown(&results)),
                Verdict::Invalid => return finding.with_violations(&self.bug, &results),
            }
        }
        if misses == wanted {
            (finding.reproduced, finding.reason) = (Some(false), None);
        } else if stop.is_cancelled() {
            finding.reason = Some("the audit was interrupted".into());
        }
        finding
    }
}

impl Finding {
    fn with_violations(self, bug: &Bug, results: &Results) -> Finding {
        let (own, others): (Vec<_>, Vec<_>) =
            violations(results).partition(|kind| bug.shows_as(kind));
        let hidden = "a violation of another kind may have hidden this bug";
        Finding {
            reproduced: (!own.is_empty()).then_some(true),
            reason: own.is_empty().then(|| hidden.into()),
            other_violations: others.into_iter().map(String::from).collect(),
            ..self
        }
    }
}

/// Every kind of violation that a run showed.
fn violations(results: &Results) -> impl Iterator<Item = &str> {
    let analysis = &results.analysis;
    let shown = analysis.violation.as_ref().map(|proof| proof.kind.name());
    let checks = analysis.checks.iter();
    let broken = checks.filter(|check| check.verdict == Verdict::Invalid);
    // The first broken check is the one whose proof is shown, unless each is named for its rule.
    let is_named = broken.clone().any(|check| Some(&*check.name) == shown);
    let further = broken.skip(usize::from(!is_named));
    let crash = (!results.ending.crashes.is_empty()).then_some(CRASH);
    (shown.into_iter())
        .chain(further.map(|check| &*check.name))
        .chain(crash)
        .unique()
}

/// What a run in `folder` lacks of the signs that it reached the bug's trigger.
fn untriggered(
    BugPlan { bug, counts, .. }: &BugPlan,
    results: &Results,
    folder: &Path,
) -> Option<String> {
    let json = serde_json::to_value(results).unwrap_or_default();
    for Count { name, least } in counts {
        let found = name.split('.').fold(&json, |value, field| &value[field]);
        match found.as_u64().unwrap_or(0) {
            found if found >= *least => {}
            0 => return Some(format!("the results count no `{name}`")),
            found => return Some(format!("the results count {found} `{name}`, not {least}")),
        }
    }
    let text = bug.needs_log.as_ref()?;
    let nodes = (0..results.run.as_ref()?.nodes).map(NodeId::new);
    let mut logs = nodes.flat_map(|node| fs::read(folder.join(format!("{node}.log"))));
    let is_logged = logs.any(|log| String::from_utf8_lossy(&log).to_lowercase().contains(text));
    (!is_logged).then(|| format!("no node logged {text:?}"))
}

fn why_unknown(results: &Results) -> String {
    let Results {
        analysis, ending, ..
    } = results;
    let reasons = ending.failure.iter().chain(&ending.doubts);
    reasons.chain(&analysis.keys.why_unsettled).join("; ")
}

impl Audit {
    /// The plans that are `named`, or else every built-in one for the system. A system file may
    /// describe a fork of any system, so it gets them all.
    pub fn prepare(mut spec: Spec, named: &[PathBuf]) -> Result<Audit> {
        let mut plans = Vec::new();
        for source in named {
            plans.push(BugPlan::read(source)?.with_context(|| {
                format!(
                    "the plan {} declares no bug: it needs a `# Symptom:` and a `# Violation:` line",
                    source.display()
                )
            })?);
        }
        let repeated = plans.iter().map(|plan| &plan.name).duplicates().join(", ");
        ensure!(repeated.is_empty(), "two plans are named {repeated}");
        let implied = plans.first().map_or(SYSTEMS[0].name, |plan| &plan.system);
        let system = system::built_in(spec.system.get_or_insert_with(|| implied.into()));
        if named.is_empty() {
            for (name, _) in BUILT_IN {
                plans.extend(BugPlan::read(Path::new(name))?);
            }
        }
        if let Some(system::Definition { name, .. }) = system {
            plans.retain(|plan| plan.system == *name);
            ensure!(plans.len() >= named.len(), "not every plan is for {name}");
            ensure!(!plans.is_empty(), "no built-in plan is for {name}");
        }
        Ok(Audit { spec, plans })
    }

    /// The options that all its runs have.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// How many plans it runs.
    pub fn plans(&self) -> usize {
        self.plans.len()
    }

    /// Makes the runs under `folder`, `jobs` at a time, and tells `show` of each plan as it ends.
    pub async fn run(
        mut self,
        (test, subject): &(Test, Subject),
        folder: &Folder,
        jobs: usize,
        stop: &CancellationToken,
        show: impl Fn(&Finding),
    ) -> Findings {
        self.spec.seed = Some(test.seed);
        // Those with many runs take longest, so they must not be left for last.
        let longest_first =
            (self.plans.iter()).sorted_by_key(|plan| std::cmp::Reverse(plan.bug.runs));
        let mut plans: Vec<_> = stream::iter(longest_first)
            .map(|plan| plan.run(&self.spec, folder, stop))
            .buffer_unordered(jobs)
            .inspect(show)
            .collect()
            .await;
        plans.sort_by(|a, b| a.name.cmp(&b.name));
        let verdicts = plans.iter().map(Finding::verdict);
        Findings {
            format: store::FORMAT,
            system: subject.installed.to_string(),
            verdict: verdicts.fold(Verdict::Valid, Verdict::merge),
            command: None,
            plans,
        }
    }
}
