//! Broken rules, and how they become an analysis.

use std::collections::BTreeMap;

use super::analysis::{Analysis, CheckVerdict, Table, Verdict};
use super::stopped::Stopped;
use super::violation::{Step, Violation, ViolationKind};
use crate::history::{History, Operation};

/// An operation's place in [`History::operations`].
pub(super) type Position = u32;

/// One breach of a rule.
pub(super) struct Finding {
    pub rule: &'static str,
    pub summary: String,
    pub explanation: String,
    /// The operations of the proof, the impossible one last.
    pub witness: Vec<Position>,
}

impl Finding {
    pub fn new(
        rule: &'static str,
        summary: impl Into<String>,
        explanation: impl Into<String>,
        causes: impl IntoIterator<Item = Position>,
        impossible: Position,
    ) -> Finding {
        let mut witness: Vec<_> = causes.into_iter().filter(|&at| at != impossible).collect();
        witness.sort_unstable();
        witness.dedup();
        witness.push(impossible);
        Finding {
            rule,
            summary: summary.into(),
            explanation: explanation.into(),
            witness,
        }
    }
}

/// The first breach of each rule, in the order that they were found.
#[derive(Default)]
pub(super) struct Findings {
    first: Vec<Finding>,
    /// How many things each rule was tried on. A rule that is not here had nothing to judge.
    judged: BTreeMap<&'static str, u64>,
    /// The rules that were given up because the history contradicts itself.
    abandoned: Vec<&'static str>,
    /// The rules that the history neither keeps nor breaks for certain, each with the reason.
    doubts: Vec<(&'static str, String)>,
}

impl Findings {
    pub fn add(&mut self, finding: Finding) {
        self.report(finding.rule, || finding);
    }

    /// Puts a breach into words only if it is the rule's first.
    pub fn report(&mut self, rule: &'static str, finding: impl FnOnce() -> Finding) {
        if !self.has(rule) {
            self.first.push(finding());
        }
    }

    pub fn has(&self, rule: &str) -> bool {
        self.first.iter().any(|found| found.rule == rule)
    }

    pub fn extend(&mut self, later: Findings) {
        later
            .first
            .into_iter()
            .for_each(|finding| self.add(finding));
    }

    pub fn count(&mut self, rule: &'static str, judged: u64) {
        *self.judged.entry(rule).or_default() += judged;
    }

    pub fn abandon(&mut self, rules: &[&'static str]) {
        self.abandoned.extend(rules);
    }

    pub fn doubt(&mut self, rule: &'static str, why: String) {
        self.doubts.push((rule, why));
    }

    /// Adds a verdict for each of the `rules`, which come with what their counts count. What was
    /// found before the check `ended` stands, even if it ended early.
    pub fn conclude(
        self,
        ended: Result<(), Stopped>,
        mut analysis: Analysis,
        history: &History,
        rules: &[(&'static str, &str)],
        deed: fn(&History, &Operation) -> String,
    ) -> Analysis {
        let stopped = match ended {
            Err(stopped) if self.first.is_empty() => return stopped.unsettle(analysis),
            ended => ended.err(),
        };
        let stopped = stopped.map(|it| format!("The check ended early: {}.", it.why()));
        let mut rows = Vec::new();
        for &(rule, unit) in rules {
            let finding = self.first.iter().find(|finding| finding.rule == rule);
            let doubt = self.doubts.iter().find(|doubt| doubt.0 == rule);
            let doubt = doubt.map(|(_, why)| format!("Not settled: {why}."));
            let (verdict, judged) =
                match (finding, doubt.or(stopped.clone()), self.judged.get(rule)) {
                    (Some(finding), ..) => (Verdict::Invalid, finding.summary.clone()),
                    _ if self.abandoned.contains(&rule) => (
                        Verdict::Unknown,
                        "Not judged past the first contradiction.".to_owned(),
                    ),
                    (None, Some(why), _) => (Verdict::Unknown, why),
                    (None, None, Some(count)) => (Verdict::Valid, format!("{unit}: {count}")),
                    (None, None, None) => continue,
                };
            let name = rule.to_owned();
            rows.push(vec![name.clone(), verdict.to_string(), judged]);
            analysis.checks.push(CheckVerdict { name, verdict });
        }
        analysis.tables.insert(
            0,
            Table {
                title: "Rules".to_owned(),
                columns: ["Rule", "Verdict", "Evidence"].map(String::from).into(),
                rows,
            },
        );
        let mut findings = self.first.into_iter();
        let Some(shown) = findings.next() else {
            let doubts = self.doubts.into_iter().map(|(_, why)| why);
            return doubts.fold(analysis, Analysis::unsettled);
        };
        let others = findings.map(|other| other.summary);
        analysis.notes.extend(others.chain(stopped));
        let step = |&position: &Position| {
            let operation = &history.operations()[position as usize];
            Step::new(history, operation, &deed(history, operation))
        };
        analysis.with_violation(Violation::new(
            history,
            ViolationKind::rule(shown.rule),
            shown.summary,
            shown.explanation,
            shown.witness.iter().map(step).collect(),
        ))
    }
}
