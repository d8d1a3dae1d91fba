//! An analysis and its proof as text for a terminal.

use std::fmt;

use super::analysis::{Analysis, CheckVerdict, Verdict};
use super::guarantees::Status;
use super::violation::{Edge, Violation};
use crate::history::{counted, printable};

/// A cycle may be as long as the history. Of its steps and of its edges, this many are printed.
const MAX_LINES: usize = 100;

impl fmt::Display for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Analysis {
            verdict, ops, keys, ..
        } = self;
        let claim = printable(&self.claim);
        match verdict {
            Verdict::Valid => write!(f, "valid: {claim}"),
            Verdict::Invalid => write!(f, "invalid: not {claim}"),
            Verdict::Unknown => write!(f, "unknown: not settled"),
        }?;
        write!(f, "; {}", counted(ops.total(), "operation"))?;
        let all_keys = counted(keys.total, "key");
        if keys.total > 0 {
            write!(f, " on {all_keys}")?;
        }
        write!(f, " ({} ok, {} fail, {} info)", ops.ok, ops.fail, ops.info)?;
        if let Some(violation) = &self.violation {
            write!(f, "\n\n{violation}")?;
            if keys.affected > 0 {
                write!(f, "\n  keys affected: {} of {}", keys.affected, keys.total)?;
            }
        }
        if let Some(why) = &keys.why_unsettled {
            write!(f, "\n\nNo verdict")?;
            if keys.unsettled > 0 {
                write!(f, " on {} of {all_keys}", keys.unsettled)?;
            }
            write!(f, ": {}", printable(why))?;
        }
        if self.checks.len() > 1 {
            write!(f, "\n\nChecks:")?;
            for CheckVerdict { name, verdict } in &self.checks {
                write!(f, "\n  {:<23} {verdict}", printable(name))?;
            }
        }
        if !self.notes.is_empty() {
            writeln!(f)?;
        }
        for note in &self.notes {
            write!(f, "\n{}", printable(note))?;
        }
        self.write_guarantees(f)
    }
}

impl Analysis {
    fn write_guarantees(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Analysis {
            keys, guarantees, ..
        } = self;
        if guarantees.is_empty() {
            return Ok(());
        }
        if keys.affected + keys.unsettled == 0 {
            if guarantees.sequential.status != Status::Broken {
                return Ok(());
            }
            write!(
                f,
                "\n\nThe values are linearizable, but the revisions go backwards."
            )?;
        }
        write!(f, "\n\nWeaker guarantees, key by key:")?;
        for (name, guarantee) in guarantees.named() {
            write!(f, "\n  {name:<24}{}", guarantee.status)?;
            if keys.total > 1 && guarantee.status != Status::Held {
                let count = match guarantee.status {
                    Status::Broken => guarantee.broken_keys,
                    _ => guarantee.unknown_keys,
                };
                write!(f, " on {}", counted(count, "key"))?;
            }
            if let Some(finding) = guarantee.findings.first() {
                write!(f, ": {}", printable(&finding.explanation))?;
            }
        }
        Ok(())
    }
}

/// The lines to print, which end with the impossible one. Says how many it leaves out.
fn last_lines<'a, T>(
    f: &mut fmt::Formatter<'_>,
    all: &'a [T],
    noun: &str,
) -> Result<&'a [T], fmt::Error> {
    let skipped = all.len().saturating_sub(MAX_LINES);
    if skipped > 0 {
        let earlier = counted(skipped as u64, &format!("earlier {noun}"));
        writeln!(f, "  ({earlier} only in the JSON)")?;
    }
    Ok(&all[skipped..])
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Only an indented line, such as a command's output, cannot be taken for a verdict.
        const INDENT: &str = "\n  ";
        let lines = Vec::from_iter(self.explanation.split(INDENT).map(printable));
        writeln!(f, "{}\n{}\n", printable(&self.summary), lines.join(INDENT))?;
        let (steps, edges) = (last_lines(f, &self.steps, "operation")?, &self.edges);
        let width = steps
            .iter()
            .map(|step| step.index.to_string().len())
            .max()
            .unwrap_or(0);
        for step in steps {
            writeln!(
                f,
                "  event {:>width$}  {}",
                step.index,
                printable(&step.text)
            )?;
        }
        if !edges.is_empty() {
            writeln!(f)?;
        }
        for Edge {
            from,
            to,
            label,
            sentence,
        } in last_lines(f, edges, "edge")?
        {
            writeln!(
                f,
                "  {from} -> {to} ({}): {}",
                printable(label),
                printable(sentence)
            )?;
        }
        if let Some(node) = &self.node {
            write!(f, "\n  node: {}", printable(node))?;
        }
        if let Some(nanoseconds) = self.staleness_ns {
            write!(
                f,
                "\n  stale by: at least {:.1?}",
                std::time::Duration::from_nanos(nanoseconds)
            )?;
        }
        if let Some(fault) = &self.fault {
            write!(f, "\n  fault in force: {}", printable(fault))?;
        }
        if let Some(fault) = &self.fault_before {
            write!(f, "\n  ended just before: {}", printable(fault))?;
        }
        Ok(())
    }
}
