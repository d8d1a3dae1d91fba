//! A table of round-trip times between regions, as people paste it from their cloud's figures.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use crate::history::clip;

const MOST_BYTES: usize = 1 << 20;
const LONGEST_MS: f64 = 60_000.0;
/// What tables have in place of a time.
const NO_TIME: [&str; 8] = ["", "-", "--", "–", "—", "n/a", "na", "null"];

/// The times are read only when they are asked for, so a gap elsewhere in a large table is no error.
#[derive(Debug)]
pub struct RoundTrips {
    entries: Vec<Entry>,
    /// A name that a square table has only along the top or only down the side, such as `total`.
    one_sided: Option<String>,
    /// Whether semicolons separate the cells, as they do where a point may group thousands.
    has_semicolons: bool,
}

#[derive(Debug)]
struct Entry {
    from: String,
    to: String,
    text: String,
    line: u64,
}

struct Row {
    line: u64,
    cells: Vec<String>,
}

/// A region's name as plans and options spell it: `East US 2` is `east-us-2`. A label that ends in
/// a code, such as `Europe (Ireland) eu-west-1`, goes by that code.
pub(super) fn region_name(label: &str) -> String {
    let plain = |text: &str| {
        let words = text.split(|c: char| !c.is_alphanumeric());
        words
            .filter(|word| !word.is_empty())
            .join("-")
            .to_lowercase()
    };
    let last = plain(label.split_whitespace().last().unwrap_or_default());
    let is_code =
        last.contains('-') && is_name(&last) && last.ends_with(|c: char| c.is_ascii_digit());
    if is_code { last } else { plain(label) }
}

fn is_name(cell: &str) -> bool {
    cell.starts_with(char::is_alphabetic) && !has_no_time(cell)
}

fn has_no_time(cell: &str) -> bool {
    NO_TIME.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

impl RoundTrips {
    /// Reads a square table with the regions along the top and down the side, or else rows of two
    /// regions and a time.
    pub fn parse(text: &str) -> Result<RoundTrips> {
        ensure!(text.len() <= MOST_BYTES, "it is larger than 1 MiB");
        let delimiter = delimiter(text);
        let rows = rows(text, delimiter)?;
        let pair_count = rows.iter().filter(|row| is_pair(row)).count();
        let (entries, one_sided) = match pair_count > 0 && 2 * pair_count >= rows.len() {
            true => (pairs(&rows)?, None),
            false => square(&rows)?,
        };
        Ok(RoundTrips {
            entries,
            one_sided,
            has_semicolons: delimiter == b';',
        })
    }

    /// A name in the table that may not be a region's.
    pub fn doubtful_name(&self) -> Option<&str> {
        self.one_sided.as_deref()
    }

    /// Every region, in the table's order.
    pub fn regions(&self) -> Vec<&str> {
        let ends = self
            .entries
            .iter()
            .flat_map(|entry| [&entry.from, &entry.to]);
        ends.map(String::as_str).unique().collect()
    }

    /// Half the round trip. Where the table has both directions, their mean counts. Within one
    /// region, it is zero unless the table says otherwise.
    pub fn one_way(&self, a: &str, b: &str) -> Result<Duration> {
        let times = [self.given(a, b)?, self.given(b, a)?];
        let ms = match times.into_iter().flatten().reduce(f64::midpoint) {
            Some(ms) => ms,
            None if a == b => 0.0,
            None => bail!("the table has no time between {a} and {b}"),
        };
        Ok(Duration::from_micros((ms * 500.0).round() as u64))
    }

    fn given(&self, from: &str, to: &str) -> Result<Option<f64>> {
        let is_meant =
            |entry: &&Entry| entry.from == from && entry.to == to && !has_no_time(&entry.text);
        let mut found: Option<(u64, f64)> = None;
        for Entry { text, line, .. } in self.entries.iter().filter(is_meant) {
            let ms = milliseconds(text, self.has_semicolons)
                .with_context(|| format!("line {line}, from {from} to {to}"))?;
            let (first_line, first) = *found.get_or_insert((*line, ms));
            ensure!(
                first == ms,
                "there are two times from {from} to {to}: {first} on line {first_line}, and {ms} on line {line}"
            );
        }
        Ok(found.map(|(_, ms)| ms))
    }
}

/// A table copied from a page has tabs, and some spreadsheets write semicolons.
fn delimiter(text: &str) -> u8 {
    let lines = || text.split(['\n', '\r']);
    let on_lines = |mark: &u8| {
        lines()
            .filter(|line| line.as_bytes().contains(mark))
            .count()
    };
    let commonest = (*b",;\t").into_iter().max_by_key(on_lines);
    commonest.unwrap_or(b',')
}

/// The rows with more than one cell, which leaves out titles and notes, less the empty columns on the left.
fn rows(text: &str, delimiter: u8) -> Result<Vec<Row>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record?;
        let cells = record
            .iter()
            .map(|cell| cell.trim().trim_matches('"').trim().to_owned());
        rows.push(Row {
            line: record.position().map_or(0, csv::Position::line),
            cells: cells.collect(),
        });
    }
    rows.retain(|row| row.cells.iter().skip(1).any(|cell| !cell.is_empty()));
    let indent = |row: &Row| row.cells.iter().take_while(|cell| cell.is_empty()).count();
    let margin = rows.iter().map(indent).min().unwrap_or(0);
    for row in &mut rows {
        row.cells.drain(..margin);
    }
    Ok(rows)
}

fn is_pair(row: &Row) -> bool {
    matches!(&row.cells[..], [from, to, time, ..] if is_name(from) && is_name(to) && milliseconds(time, false).is_ok())
}

fn pairs(rows: &[Row]) -> Result<Vec<Entry>> {
    let entry = |Row { line, cells }: &Row| match &cells[..] {
        [from, to, text, rest @ ..]
            if is_name(from) && is_name(to) && rest.iter().all(String::is_empty) =>
        {
            Ok(Entry {
                from: region_name(from),
                to: region_name(to),
                text: text.clone(),
                line: *line,
            })
        }
        _ => bail!("line {line}: expected two regions and one time, and no other column"),
    };
    let is_heading = |row: &&Row| row.cells.get(2).is_none_or(|time| is_name(time));
    rows.iter().skip_while(is_heading).map(entry).collect()
}

/// The entries, and a name that is on one side only.
fn square(rows: &[Row]) -> Result<(Vec<Entry>, Option<String>)> {
    let sides = rows
        .iter()
        .map(|row| region_name(&row.cells[0]))
        .collect_vec();
    let last_row: HashMap<_, _> = sides.iter().zip(0..).collect();
    let names_a_later_row = |cell: &String, at: usize| {
        is_name(cell)
            && last_row
                .get(&region_name(cell))
                .is_some_and(|row| *row > at)
    };
    let is_top =
        |(at, row): &(usize, &Row)| row.cells.iter().any(|cell| names_a_later_row(cell, *at));
    let (at, top) = rows.iter().enumerate().find(is_top).context(
        "expected the regions' names along the top and down the side, or else rows of two regions and a time",
    )?;
    // A pasted table often lacks its empty corner.
    let lacks_corner = names_a_later_row(&top.cells[0], at)
        && !rows[at + 1..].iter().any(|row| row.cells == top.cells);
    let columns = top.cells[usize::from(!lacks_corner)..]
        .iter()
        .map(|cell| region_name(cell))
        .collect_vec();
    let mut entries = Vec::new();
    for (row, from) in rows.iter().zip(&sides).skip(at + 1) {
        let Row { line, cells } = row;
        if *cells == top.cells || from.is_empty() {
            continue;
        }
        for (column, text) in cells[1..]
            .iter()
            .enumerate()
            .filter(|(_, text)| !text.is_empty())
        {
            let to = columns.get(column).filter(|to| !to.is_empty());
            entries.push(Entry {
                from: from.clone(),
                to: to.cloned().with_context(|| {
                    format!(
                        "line {line}: {:?} is under no region's name",
                        clip(text, 40)
                    )
                })?,
                text: text.clone(),
                line: *line,
            });
        }
    }
    let down: HashSet<_> = sides[at + 1..].iter().collect();
    let along: HashSet<_> = columns.iter().collect();
    let one_sided = entries
        .iter()
        .flat_map(|entry| [&entry.from, &entry.to])
        .find(|name| !down.contains(name) || !along.contains(name))
        .cloned();
    Ok((entries, one_sided))
}

/// Reads `80`, `80.5 ms` or `80,5`.
fn milliseconds(cell: &str, point_may_group: bool) -> Result<f64> {
    let lower = cell.to_lowercase();
    let number = lower.strip_suffix("ms").unwrap_or(&lower).trim();
    if let Some((whole, rest)) = number.split_once(|c| c == ',' || (c == '.' && point_may_group)) {
        ensure!(
            rest.len() != 3 || whole == "0" || whole.len() > 2,
            "{:?} could have three decimals or be over a thousand: give it fewer decimals, or no separator",
            clip(cell, 40)
        );
    }
    let ms = number.replacen(',', ".", 1).parse().ok();
    ms.filter(|ms| (0.0..=LONGEST_MS).contains(ms))
        .with_context(|| {
            format!(
                "{:?} is not a number of milliseconds from 0 to {LONGEST_MS}",
                clip(cell, 40)
            )
        })
}
