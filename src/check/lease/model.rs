//! The `lease` model, and its view of a history.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::api::{Answer, Call};
use super::life::{Act, Life};
use super::rules::{self, ATTACHED_KEYS, PROMISED_TIME, REVOCATION, STAYS_DEAD};
use crate::check::findings::{Findings, Position};
use crate::check::limits::Limits;
use crate::check::monitor::recheck;
use crate::check::stopped::Stopped;
use crate::check::words::{list, seconds};
use crate::check::{Analysis, Check, Incremental, Model, Options, Table};
use crate::history::{History, Operation, ValueId, periods};

pub(in crate::check) const MODEL: Model = Model {
    name: "lease",
    levels: &[],
    alike_rules: &[],
    judges_compactions: false,
    recognises: |history| {
        let is_grant = |operation| matches!(call(history, operation), Some(Call::Grant(_)));
        history.names().all(|name| Call::NAMES.contains(&name))
            && history.operations().iter().any(is_grant)
    },
    checks: |_| vec![Box::new(Leases)],
    access: |history, operation| {
        call(history, operation)
            .map(Call::access)
            .unwrap_or_default()
    },
};

const RULES: [(&str, &str); 4] = [
    (PROMISED_TIME, "Leases that were not revoked"),
    (REVOCATION, "Acknowledged revocations"),
    (STAYS_DEAD, "Leases seen to be gone"),
    (ATTACHED_KEYS, "Leases with keys"),
];
const MAX_ROWS: usize = 100;

fn call(history: &History, operation: &Operation) -> Option<Call> {
    Call::parse(history.name(operation), history.input(operation))
}

/// The rules share one pass, so they are one [`Check`] with several names.
struct Leases;

impl Check for Leases {
    fn name(&self) -> &'static str {
        MODEL.name
    }

    /// A long run's history needs more time than a monitor gives a search.
    fn monitor(&self) -> Option<Box<dyn Incremental>> {
        Some(recheck(Box::new(Leases), Options::default()))
    }

    fn check(&self, history: &History, options: &Options) -> Analysis {
        let mut analysis = Analysis::new(MODEL.name, "true to its leases", history);
        let mut findings = Findings::default();
        let ended = judge(
            history,
            Limits::start(options),
            &mut analysis,
            &mut findings,
        );
        findings.conclude(ended, analysis, history, &RULES, deed)
    }
}

fn judge(
    history: &History,
    limits: Limits,
    analysis: &mut Analysis,
    findings: &mut Findings,
) -> Result<(), Stopped> {
    let mut leases = IndexMap::<ValueId, Vec<Position>, RandomState>::default();
    for (position, operation) in (0..).zip(history.operations()) {
        leases.entry(operation.key).or_default().push(position);
    }
    let (periods, mut rows) = (periods(history), Vec::new());
    analysis.keys.total = leases.len() as u64;
    let [mut granted, mut renewals, mut expired, mut revoked] = [0; 4];
    for (key, positions) in &leases {
        limits.check_time()?;
        let acts = positions.iter().map(|&at| Act::read(history, at));
        let acts = acts.collect::<Result<Vec<_>, _>>()?;
        let (life, name) = (Life::new(&acts), history.show(*key));
        let count = |wanted: fn(&Act<'_>) -> bool| acts.iter().filter(|it| wanted(it)).count();
        if count(|act| matches!(act.call, Call::Grant(_)) && act.may_have_worked()) > 1 {
            findings.doubt(
                STAYS_DEAD,
                format!("lease {name} may have been granted twice"),
            );
            continue;
        }
        if life
            .expiry()
            .is_some_and(|death| death.operation.completion_time().is_none())
        {
            findings.doubt(
                PROMISED_TIME,
                "an expiry cannot be judged without the events' times".to_owned(),
            );
        }
        let mut breaches = rules::breaches(&life, &name, &periods).peekable();
        analysis.keys.affected += u64::from(breaches.peek().is_some());
        breaches.for_each(|breach| findings.add(breach));
        if life.birth.is_none() {
            continue;
        }
        let renewed = count(|act| act.call == Call::Renew && act.shows_life());
        let was_revoked = acts.iter().any(Act::revoked);
        granted += 1;
        renewals += renewed;
        expired += usize::from(life.expiry().is_some());
        revoked += usize::from(was_revoked);
        findings.count(PROMISED_TIME, u64::from(!was_revoked));
        findings.count(REVOCATION, u64::from(was_revoked));
        findings.count(STAYS_DEAD, u64::from(life.death.is_some()));
        findings.count(ATTACHED_KEYS, u64::from(life.first_key.is_some()));
        if rows.len() < MAX_ROWS {
            rows.push(row(&life, name, renewed));
        }
    }
    if granted == 0 {
        return Err(Stopped::Undecided("no lease was granted".to_owned()));
    }
    let facts = [
        ("leases", granted),
        ("renewals", renewals),
        ("expired", expired),
        ("revoked", revoked),
    ];
    analysis.add_facts(facts);
    let columns = ["Lease", "Renewals", "Promised until", "Seen gone", "Cause"];
    analysis.tables.push(Table {
        title: format!("Leases ({} of {granted})", rows.len()),
        columns: columns.map(String::from).into(),
        rows,
    });
    Ok(())
}

fn row(life: &Life<'_>, name: String, renewals: usize) -> Vec<String> {
    let time = |time: Option<u64>| time.map(seconds).unwrap_or_default();
    let cause = match (life.death, life.expiry()) {
        (None, _) => "",
        (_, Some(_)) => "expired",
        _ if life.acts.iter().any(Act::revoked) => "revoked",
        _ => "expired or revoked",
    };
    vec![
        name,
        renewals.to_string(),
        time(life.promise().map(|(_, until)| until)),
        time(life.death.and_then(|act| act.operation.completion_time())),
        cause.to_owned(),
    ]
}

fn deed(history: &History, operation: &Operation) -> String {
    let lease = format!("lease {}", history.show(operation.key));
    let Some(call) = call(history, operation) else {
        return format!("used {lease}");
    };
    let answer = call.answer(history.output(operation));
    match (call, answer) {
        (Call::Grant(_), Some(Answer::Seconds(time))) => {
            format!("was granted {lease} for {time} s")
        }
        (Call::Renew, Some(Answer::Seconds(time @ 1..))) => format!("renewed {lease} for {time} s"),
        (Call::Revoke, Some(Answer::Found(true))) => format!("revoked {lease}"),
        (Call::Attach(key), Some(Answer::Found(true))) => format!("attached key {key} to {lease}"),
        (Call::Attach(key), _) => format!("could not attach key {key} to {lease}"),
        (_, Some(Answer::Keys(keys))) if keys.is_empty() => format!("found no key of {lease}"),
        (_, Some(Answer::Keys(keys))) => {
            let keys = list(keys.iter().map(i64::to_string));
            format!("found that the keys of {lease} were {keys}")
        }
        _ => format!("found no {lease} to {}", call.name()),
    }
}
