//! A sweep's findings as a table, charts and CSV.

use anyhow::Result;
use itertools::Itertools;

use super::measure::spread;
use super::{Conditions, Figures, Findings, Latency, Method, Point};
use crate::check::Verdict;
use crate::history::Function;
use crate::report::words::{MISSING, duration, figure};
use crate::report::{Chart, Overview, Row, Series};

/// A setting that a sweep can vary.
struct Axis {
    name: &'static str,
    unit: &'static str,
    label: &'static str,
    of: fn(&Conditions) -> f64,
}

static AXES: [Axis; 4] = [
    Axis {
        name: "delay",
        unit: "ms",
        label: "one-way delay, ms",
        of: |set| set.delay_ms,
    },
    Axis {
        name: "jitter",
        unit: "ms",
        label: "jitter, ms",
        of: |set| set.jitter_ms,
    },
    Axis {
        name: "loss",
        unit: "%",
        label: "packets lost, %",
        of: |set| set.loss_percent,
    },
    Axis {
        name: "election timeout",
        unit: "ms",
        label: "election timeout, ms",
        of: |set| set.election_timeout_ms,
    },
];

type Figure = Box<dyn Fn(&Figures) -> Option<f64>>;

impl Conditions {
    /// The settings that are not zero, in words.
    pub fn describe(&self) -> String {
        self.along(
            AXES.iter()
                .filter(|axis| axis.name == "delay" || (axis.of)(self) > 0.0),
        )
    }

    fn along<'a>(&self, axes: impl IntoIterator<Item = &'a Axis>) -> String {
        axes.into_iter()
            .map(|axis| format!("{} {} {}", axis.name, (axis.of)(self), axis.unit))
            .join(", ")
    }
}

impl Findings {
    /// The table and the charts.
    pub fn overview(&self, command: String) -> Overview {
        let varies = |axis: &&Axis| {
            !self
                .points
                .iter()
                .map(|point| (axis.of)(&point.conditions))
                .all_equal()
        };
        let (mut axes, mut fixed): (Vec<_>, Vec<_>) = AXES.iter().partition(varies);
        if axes.is_empty() {
            axes.push(fixed.remove(0));
        }
        let settings = axes
            .iter()
            .map(|axis| format!("{}\n{}", axis.name, axis.unit));
        let latencies = Function::ALL
            .into_iter()
            .flat_map(|f| ["p50", "p99"].map(|quantile| format!("{}\n{quantile} ms", f.name())));
        let rest = [
            "served\nper s",
            "\ntimeouts",
            "\nerrors",
            "\nelections",
            "no leader\n% of time",
            "\nverdict",
        ]
        .map(String::from);
        let Method { system, reads, .. } = &self.method;
        Overview {
            verdict: self.verdict,
            title: format!(
                "a sweep of {} on {system}, with {reads} reads.",
                axes.iter().map(|axis| axis.name).join(" and ")
            ),
            command,
            columns: settings.chain(latencies).chain(rest).collect(),
            rows: self.points.iter().map(|point| row(point, &axes)).collect(),
            notes: self.notes(&fixed),
            charts: self.charts(axes[0], &axes[1..]),
        }
    }

    fn notes(&self, fixed: &[&Axis]) -> Vec<String> {
        let Method {
            nodes,
            links,
            plan,
            open_loop,
            rate,
            clients,
            repeat,
            data_dir,
            ..
        } = &self.method;
        let [warmup, time, timeout] = [
            self.method.warmup_ms,
            self.method.time_ms,
            self.method.timeout_ms,
        ]
        .map(duration);
        let mut setup = vec![format!("{nodes} nodes"), format!("links: {links}")];
        setup.extend(plan.iter().map(|plan| format!("plan: {plan}")));
        if let Some(Point { conditions, .. }) = self.points.first() {
            setup.extend(
                fixed
                    .iter()
                    .filter(|axis| (axis.of)(conditions) > 0.0)
                    .map(|axis| conditions.along([*axis])),
            );
        }
        setup.push(
            data_dir
                .as_ref()
                .map_or("data in memory, so fsync costs nothing".into(), |dir| {
                    format!("data under {dir}")
                }),
        );
        let pace = rate.map_or("as fast as they can".into(), |rate| {
            format!("at {rate} operations a second")
        });
        let (kind, origin) = if *open_loop {
            ("Open", "was due")
        } else {
            ("Closed", "began")
        };
        let mut notes = vec![
            setup.join("; ") + ".",
            format!(
                "{kind} loop: {clients} clients {pace}, measured for {time} after {warmup} of warm-up."
            ),
            format!(
                "Latency counts from when an operation {origin}, and includes timeouts ({timeout}). Elections include the warm-up."
            ),
        ];
        if *repeat > 1 {
            notes.push(format!("Each figure is the median of {repeat} runs, with their range beneath; counts are totals."));
        }
        for run in self.points.iter().flat_map(|point| &point.runs) {
            notes.extend(
                run.reason
                    .iter()
                    .map(|reason| format!("{} is {}: {reason}", run.folder, run.verdict)),
            );
            if run.figures.unsent > 0 {
                let (folder, unsent) = (&run.folder, run.figures.unsent);
                notes.push(format!("{folder} fell behind and never sent {unsent} operations, so its latencies (>) are too low: raise --clients."));
            }
        }
        notes.extend((!self.complete).then(|| "The sweep stopped before its last run.".into()));
        notes
    }

    /// A group of charts along `across` for each combination of the `others`.
    fn charts(&self, across: &Axis, others: &[&Axis]) -> Vec<(String, Vec<Chart>)> {
        let heading = |point: &Point| point.conditions.along(others.iter().copied());
        let group = |name: String| {
            let x = |point: &Point| (across.of)(&point.conditions);
            let points = self
                .points
                .iter()
                .filter(|point| heading(point) == name)
                .sorted_by(|a, b| x(a).total_cmp(&x(b)))
                .collect_vec();
            let series = |(name, figure): (_, Figure)| Series {
                name,
                points: points
                    .iter()
                    .filter_map(|point| Some((x(point), spread(&point.runs, &figure)?)))
                    .collect(),
            };
            let charts = plots().into_iter().map(|(title, lines)| Chart {
                title,
                axis: across.label,
                series: lines.into_iter().map(series).collect(),
            });
            let charts = charts
                .filter(|chart| {
                    chart
                        .series
                        .iter()
                        .flat_map(|series| &series.points)
                        .any(|(_, [.., greatest])| *greatest > 0.0)
                })
                .collect();
            (name, charts)
        };
        self.points
            .iter()
            .map(heading)
            .unique()
            .map(group)
            .collect()
    }

    /// A line for each run. No cell holds a user's text, so none can be a formula.
    pub fn csv(&self) -> Result<Vec<u8>> {
        let mut csv = csv::WriterBuilder::new()
            .has_headers(false)
            .from_writer(Vec::new());
        let of_kind = [
            "p50_ms",
            "p99_ms",
            "leader_p50_ms",
            "follower_p50_ms",
            "served",
            "timeouts",
            "errors",
        ];
        let kinds = Function::ALL
            .into_iter()
            .flat_map(|f| of_kind.map(|field| format!("{}_{field}", f.name())));
        let first = [
            "delay_ms",
            "jitter_ms",
            "loss_percent",
            "election_timeout_ms",
            "folder",
            "verdict",
        ]
        .map(String::from);
        let last = ["throughput", "unsent", "elections", "leaderless_percent"].map(String::from);
        csv.write_record(first.into_iter().chain(kinds).chain(last))?;
        for point in &self.points {
            for run in &point.runs {
                csv.serialize((point.conditions, &run.folder, run.verdict, run.figures))?;
            }
        }
        Ok(csv.into_inner()?)
    }
}

fn of_each_kind(figure: fn(&Latency) -> Option<f64>) -> Vec<(&'static str, Figure)> {
    let line = |f: Function| -> (_, Figure) {
        (
            f.name(),
            Box::new(move |run| figure(run.kinds()[f as usize])),
        )
    };
    Function::ALL.map(line).into()
}

/// Each chart's title and lines.
fn plots() -> [(&'static str, Vec<(&'static str, Figure)>); 6] {
    let line =
        |name, figure: fn(&Figures) -> Option<f64>| -> (_, Figure) { (name, Box::new(figure)) };
    let routes = vec![
        line("through a follower", |run| run.write.follower_p50_ms),
        line("through the leader", |run| run.write.leader_p50_ms),
    ];
    [
        ("Median latency, ms", of_each_kind(|kind| kind.p50_ms)),
        ("99th percentile, ms", of_each_kind(|kind| kind.p99_ms)),
        ("Median write, ms", routes),
        (
            "Operations served a second",
            vec![line("", |run| run.throughput)],
        ),
        (
            "Elections in a run",
            vec![line("", |run| run.elections.map(|count| count as f64))],
        ),
        (
            "Time without a leader, %",
            vec![line("", |run| run.leaderless_percent)],
        ),
    ]
}

fn row(
    Point {
        conditions,
        verdict,
        figures,
        runs,
    }: &Point,
    axes: &[&Axis],
) -> Row {
    let cell = |of: &dyn Fn(&Figures) -> Option<f64>, mark: &str| match spread(runs, of) {
        None => MISSING.into(),
        Some([least, median, greatest]) if least < greatest => format!(
            "{mark}{}\n{}-{}",
            figure(median),
            figure(least),
            figure(greatest)
        ),
        Some([_, median, _]) => format!("{mark}{}", figure(median)),
    };
    let mut cells = axes
        .iter()
        .map(|axis| (axis.of)(conditions).to_string())
        .collect_vec();
    let at_least = if figures.unsent > 0 { ">" } else { "" };
    for at in 0..3 {
        cells.extend([
            cell(&|run| run.kinds()[at].p50_ms, at_least),
            cell(&|run| run.kinds()[at].p99_ms, at_least),
        ]);
    }
    cells.extend([
        cell(&|run| run.throughput, ""),
        figures
            .kinds()
            .iter()
            .map(|kind| kind.timeouts)
            .sum::<u64>()
            .to_string(),
        figures
            .kinds()
            .iter()
            .map(|kind| kind.errors)
            .sum::<u64>()
            .to_string(),
        figures
            .elections
            .map_or(MISSING.into(), |count| count.to_string()),
        cell(&|run| run.leaderless_percent, ""),
        verdict.to_string(),
    ]);
    Row {
        cells,
        runs: runs.iter().map(|run| run.folder.clone()).collect(),
        is_alarming: *verdict == Verdict::Invalid,
    }
}
