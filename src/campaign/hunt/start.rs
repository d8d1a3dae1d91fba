//! A hunt from its options to its stored folder.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use super::earlier::{self, EarlierHunts};
use super::known_bugs::KnownBugs;
use super::search::{Limits, Record, Search};
use super::space::Space;
use crate::analysis::hunt::Totals;
use crate::campaign::trial::survey_in_lab;
use crate::fault;
use crate::lab::{Isolation, Lab};
use crate::plan::{Kind, format_duration};
use crate::report;
use crate::report::junit::{Case, Suite};
use crate::run::{BadInput, Subject, Test, arguments, command_line};
use crate::store::hunt::{HEADER, Header, RUNS};
use crate::store::{self, Folder, Spec};

const RUN_LENGTH: Duration = Duration::from_secs(20);

/// News from a hunt in progress.
pub enum Progress<'a> {
    /// The first runs are about to start.
    Begun(&'a Header),
    /// These kinds of fault will not be tried, for this reason.
    LeftOut(&'a [Kind], &'a str),
    /// Comes every second, and when a run ends.
    Searching(&'a Totals),
    /// The failing plan is down to this many steps.
    Shrinking(usize),
}

/// Hunts, and stores what it finds in `out` or else under `store/hunt/`.
///
/// Once runs have begun, a failure to store them comes beside the totals, so that it hides no finding.
pub async fn hunt(
    isolation: &Isolation,
    options: &Spec,
    limits: Limits,
    earlier: &EarlierHunts,
    out: Option<&Path>,
    interrupt: &CancellationToken,
    show: &dyn Fn(Progress<'_>),
) -> Result<(Folder, Totals, Result<()>)> {
    let (test, subject, lab) = survey_in_lab(isolation, options).await?;
    let kinds = usable_kinds(&test, &subject, lab, show);
    let space = Space::new(&test, &subject, kinds).map_err(BadInput)?;
    let mut earlier_plans = earlier.plans(&subject).map_err(BadInput)?;
    let earlier_cases = earlier::cases(&mut earlier_plans, &test, &subject, &space);
    let (program, tier) = (&subject.installed, subject.tier);
    let header = Header {
        format: store::FORMAT,
        subject: format!("{program}, {}, {tier} reads", space.describe()),
        seed: test.seed,
        shard: limits.shard,
        command: Some(repeating_command(options, test.seed, limits, earlier)),
        interrupted: true,
        known: earlier.signatures(&subject).map_err(BadInput)?,
        earlier_plans,
        diagnoses: Vec::new(),
        shrunk: None,
    };
    let folder = Folder::create(out, "hunt").map_err(BadInput)?;
    let list = folder.create_file(RUNS).map_err(BadInput)?;
    folder.write_json(HEADER, &header)?;
    let scratch = std::path::absolute(folder.path().join("running"))?;
    isolation.remove_at_exit(&scratch)?;
    show(Progress::Begun(&header));

    let search = Search {
        space,
        earlier_cases,
        known_bugs: KnownBugs::of(test.system_name(), tier),
        limits,
        length: options.time.unwrap_or(RUN_LENGTH),
        folder: &folder,
        scratch: &scratch,
        retries: Default::default(),
    };
    let mut record = Record {
        totals: Totals::default(),
        failures: Default::default(),
        tried: Default::default(),
        isolated: Default::default(),
        states: Default::default(),
        stored: Ok(()),
    };
    record.totals.add_hunt(header, folder.path());
    let searching = |totals: &Totals| show(Progress::Searching(totals));
    search.run(&mut record, list, interrupt, &searching).await;

    // Written before shrinking, so that a CI job that is cut short still has its findings.
    record.amend(&folder, |it| it.interrupted = interrupt.is_cancelled());
    let junit = Suite {
        command: "hunt".into(),
        cases: Case::of_hunt(&record.totals),
    };
    record.note(folder.write("junit.xml", junit.to_string()));
    if !limits.shrink_budget.is_zero() {
        let shrinking = |steps| show(Progress::Shrinking(steps));
        (search.shrink_findings(&mut record, interrupt, &shrinking)).await;
    }
    let page = report::hunt::page(&record.totals, folder.path());
    record.note(folder.write(store::REPORT, page));
    Ok((folder, record.totals, record.stored))
}

/// The kinds of fault to draw from. Each family is tried on `lab`, since only that shows whether
/// this machine lets a lab mount a volume or trace a program.
fn usable_kinds(
    test: &Test,
    subject: &Subject,
    mut lab: Lab,
    show: &dyn Fn(Progress<'_>),
) -> Vec<Kind> {
    let wanted = (test.kinds.clone()).unwrap_or_else(|| fault::kinds().collect());
    let cluster = test.shape(Some(&*subject.system));
    let families = wanted.into_iter();
    let families = families.into_group_map_by(|kind| fault::family(*kind).kinds()[0].name);
    let mut usable = Vec::new();
    for (_, kinds) in families.into_iter().sorted_by_key(|(name, _)| *name) {
        let family = fault::family(kinds[0]);
        let here = (family.allows_lab(&test.lab()))
            .and_then(|()| family.prepare(&mut lab, &*subject.system));
        match here {
            Ok(()) => usable.extend(
                kinds
                    .iter()
                    .filter(|it| family.allows(**it, cluster).is_ok()),
            ),
            Err(error) => show(Progress::LeftOut(&kinds, &format!("{error:#}"))),
        }
    }
    usable
}

fn repeating_command(options: &Spec, seed: u64, limits: Limits, earlier: &EarlierHunts) -> String {
    let mut words = format!("hunt --budget {}", format_duration(limits.budget));
    words.extend(limits.runs.map(|runs| format!(" --runs {runs}")));
    words.extend((limits.shard.1 > 1).then(|| format!(" --shard {}", limits.shard)));
    words.extend(limits.keep_going.then_some(" --keep-going"));
    let known = (earlier.known.iter()).flat_map(|it| ["--known".into(), it.into()]);
    let from = (earlier.from.iter()).flat_map(|it| ["--from".into(), it.into()]);
    let options = Spec {
        seed: Some(seed),
        ..options.clone()
    };
    command_line(
        words
            .split(' ')
            .map(Into::into)
            .chain(known)
            .chain(from)
            .chain(arguments(&options)),
    )
}
