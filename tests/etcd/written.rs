//! The checks, on small written histories.

use netsplit::check::kv::Span;
use netsplit::check::{self, Analysis, ModelOptions, Options, Verdict};
use netsplit::history::{self, History, ReadOptions};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::support::Place;

pub fn as_a_run(history: &History, options: &Options) -> Analysis {
    let promised = ModelOptions {
        only_clients_compact: true,
        ..ModelOptions::default()
    };
    match check::recognise(history) {
        Ok(model) => model.check(history, &promised, options),
        Err(_) => check::check(history, options),
    }
}

pub fn broken(analysis: &Analysis) -> Vec<&str> {
    let invalid = analysis
        .checks
        .iter()
        .filter(|check| check.verdict == Verdict::Invalid);
    invalid.map(|check| &*check.name).collect()
}

/// A history of operations that do not overlap: the node, `f`, the value, the type of the
/// completion, and its value. A value that is text is the error.
fn sequence(operations: &[(&str, &str, Value, &str, Value)]) -> History {
    let lines = sequence_lines(operations);
    history::read(lines.as_bytes(), &ReadOptions::default()).unwrap()
}

fn sequence_lines(operations: &[(&str, &str, Value, &str, Value)]) -> String {
    let mut lines = String::new();
    for (process, (node, f, input, kind, output)) in operations.iter().enumerate() {
        for (kind, value) in [("invoke", input), (kind, output)] {
            lines += &format!(
                "{}\n",
                json!({"process": process, "node": node, "type": kind, "f": f, "value": value, "error": value.as_str()})
            );
        }
    }
    lines
}

fn written(operations: &[(&str, &str, Value, &str, Value)]) -> Analysis {
    as_a_run(&sequence(operations), &Options::default())
}

fn put(
    key: &str,
    value: &str,
    revision: i64,
) -> (&'static str, &'static str, Value, &'static str, Value) {
    (
        "n1",
        "put",
        json!({"key": key, "value": value}),
        "ok",
        json!({"revision": revision}),
    )
}

#[test]
fn a_proof_names_the_refused_write_and_the_read_that_saw_it() {
    let write = |kind| {
        (
            "n1",
            "put",
            json!({"key": "a", "value": "2"}),
            kind,
            Value::Null,
        )
    };
    let read = (
        "n2",
        "range",
        json!({"key": "a"}),
        "ok",
        json!({"revision": 3, "count": 1, "kvs": [["a", "2", 2, 3, 2]]}),
    );
    let analysis = written(&[put("a", "1", 2), write("fail"), read.clone()]);
    let violation = analysis.violation.unwrap();
    assert_eq!(
        violation.summary,
        "A request that was refused changed key \"a\"."
    );
    assert_eq!(violation.node.as_deref(), Some("n2"));
    assert_eq!(analysis.witness.unwrap(), [2, 4]);
    assert_eq!(
        written(&[put("a", "1", 2), write("info"), read.clone()]).verdict,
        Verdict::Valid
    );
    // It cannot have taken effect before it was sent.
    assert_eq!(
        written(&[put("a", "1", 2), read, write("info")]).verdict,
        Verdict::Invalid
    );
}

#[test]
fn progress_counts_only_for_watches_that_the_server_knew_of() {
    let open = |first, from| {
        (
            "n1",
            "watch",
            json!({"stream": "s", "watches": [{"key": "a", "from": from}]}),
            "ok",
            json!({"first": first}),
        )
    };
    let progress = || ("n1", "progress", json!({"stream": "s"}), "ok", Value::Null);
    let responses = json!([
        {"watch": 0, "revision": 2, "created": true},
        {"watch": 1, "revision": 2, "created": true},
        {"revision": 2},
    ]);
    let poll = || {
        (
            "n1",
            "poll",
            json!({"stream": "s"}),
            "ok",
            json!({"responses": responses}),
        )
    };
    let asked_before = written(&[put("a", "1", 2), open(0, 0), progress(), open(1, 2), poll()]);
    assert_eq!(asked_before.verdict, Verdict::Valid, "{asked_before}");
    let asked_after = written(&[put("a", "1", 2), open(0, 0), open(1, 2), progress(), poll()]);
    assert_eq!(broken(&asked_after), ["bookmarkable"]);
}

#[test]
fn a_history_that_shows_nothing_or_cannot_be_read_is_unknown() {
    let open = (
        "n1",
        "watch",
        json!({"stream": "s", "watches": [{"key": "a"}]}),
        "ok",
        json!({"first": 0}),
    );
    let cases = [
        (
            (
                "n1",
                "put",
                json!({"key": "a", "lease": 7}),
                "ok",
                json!({"revision": 3}),
            ),
            "unknown field `lease`",
        ),
        (
            ("n1", "range", json!({"key": "a"}), "ok", json!({})),
            "no revision",
        ),
        (open, "no watch received anything"),
    ];
    for (operation, why) in cases {
        let analysis = written(&[put("a", "1", 2), operation]);
        assert_eq!(analysis.verdict, Verdict::Unknown);
        assert!(analysis.to_string().contains(why), "{analysis}");
        assert_eq!(analysis.is_malformed, why != "no watch received anything");
    }
}

#[test]
fn a_file_with_an_operation_that_cannot_be_read_is_bad_input() {
    let place = Place::new();
    let sound = [json!({"key": "a", "value": "1"}), json!({"revision": 2})];
    let odd = [json!({"key": "a", "lease": 7}), json!({"revision": 3})];
    for (puts, code, said) in [
        (vec![&sound], 0, "valid"),
        (
            vec![&sound, &odd],
            254,
            "the put at event 2 cannot be read: unknown field `lease`",
        ),
        (vec![&odd, &sound], 254, "the put at event 0 cannot be read"),
    ] {
        let events = puts
            .into_iter()
            .flat_map(|put| ["invoke", "ok"].into_iter().zip(put));
        let line = |(kind, value)| {
            format!(
                "{}\n",
                json!({"process": 0, "type": kind, "f": "put", "value": value})
            )
        };
        place.write("h.jsonl", events.map(line).collect::<String>());
        place.netsplit("check h.jsonl").exits(code).says(said);
    }
}

#[test]
fn members_must_end_at_one_revision_whatever_became_of_a_write() {
    let lost = (
        "n1",
        "put",
        json!({"key": "a", "value": "2"}),
        "info",
        Value::Null,
    );
    let writes = sequence_lines(&[put("a", "1", 2), lost]);
    // Each read is written as its node, its revision, and whether it begins or ends.
    let judged = |reads: &str| {
        let mut lines = writes.clone();
        for word in reads.split(' ').map(str::as_bytes) {
            let (node, revision) = (word[0], i64::from(word[1] - b'0'));
            let kv = json!(["a", (revision - 1).to_string(), 2, revision, revision - 1]);
            let (kind, value) = match word[2] {
                b'(' => ("invoke", json!({"key": "\0", "end": "\0"})),
                _ => ("ok", json!({"revision": revision, "count": 1, "kvs": [kv]})),
            };
            let event = json!({"process": node, "node": char::from(node), "type": kind, "f": "contents", "value": value});
            lines += &format!("{event}\n");
        }
        let history = history::read(lines.as_bytes(), &ReadOptions::default()).unwrap();
        as_a_run(&history, &Options::default())
    };
    for (reads, verdict) in [
        ("x2( y2( x2) y2)", Verdict::Valid),
        ("x3( y2( x3) y2) y3( y3)", Verdict::Valid),
        ("x3( y2( x3) y2)", Verdict::Unknown),
        ("x3( y2( x3) y2) y2( y2)", Verdict::Invalid),
    ] {
        let analysis = judged(reads);
        let members = analysis.checks.iter().find(|it| it.name == "members-agree");
        let verdicts = [analysis.verdict, members.unwrap().verdict];
        assert_eq!(verdicts, [verdict; 2], "{reads}: {analysis}");
    }
}

#[test]
fn a_poll_that_gives_up_leaves_no_verdict_but_a_violation() {
    let watch =
        json!({"stream": "s", "watches": [{"key": "a", "from": 2}, {"key": "a", "from": 2}]});
    let open = ("n1", "watch", watch, "ok", json!({"first": 0}));
    let created = |watch| json!({"watch": watch, "revision": 3, "created": true});
    let events = |watch, revisions: &[i64]| {
        let event = |at: &i64| json!({"kv": ["a", at.to_string(), 2, at, at - 1]});
        json!({"watch": watch, "revision": 3, "events": Vec::from_iter(revisions.iter().map(event))})
    };
    let (head, ended) = (
        json!({"revision": 3}),
        json!({"watch": 1, "canceled": true}),
    );
    for (until, more, verdict) in [
        (json!("created"), vec![created(1)], Verdict::Valid),
        (json!("created"), vec![], Verdict::Unknown),
        (json!("progress"), vec![head.clone()], Verdict::Valid),
        (json!("progress"), vec![], Verdict::Unknown),
        (
            head.clone(),
            vec![created(1), events(1, &[2, 3])],
            Verdict::Valid,
        ),
        (head.clone(), vec![created(1), ended], Verdict::Valid),
        (
            head.clone(),
            vec![created(1), events(1, &[2])],
            Verdict::Unknown,
        ),
        (
            head.clone(),
            vec![created(1), events(1, &[2, 2])],
            Verdict::Invalid,
        ),
    ] {
        let responses = [vec![created(0), events(0, &[2, 3])], more].concat();
        let (poll, polled) = (
            json!({"stream": "s", "until": until}),
            json!({"responses": responses}),
        );
        let poll = ("n1", "poll", poll, "ok", polled);
        let analysis = written(&[put("a", "2", 2), put("a", "3", 3), open.clone(), poll]);
        assert_eq!(analysis.verdict, verdict, "{responses:?}: {analysis}");
        let gave_up = analysis.to_string().contains("the poll at event 6 gave up");
        assert_eq!(gave_up, verdict == Verdict::Unknown, "{analysis}");
    }
}

#[test]
fn only_a_compaction_that_was_asked_for_excuses_a_refusal() {
    let error = || json!("etcdserver: mvcc: required revision has been compacted");
    let compact = |revision: i64, kind| {
        let reply = json!({"revision": 4});
        ("n1", "compact", json!({"revision": revision}), kind, reply)
    };
    let range = json!({"key": "a", "revision": 2});
    let watch = json!({"stream": "s", "watches": [{"key": "a", "from": 2}]});
    let responses = json!({"responses": [
        {"watch": 0, "revision": 4, "created": true},
        {"watch": 0, "canceled": true, "compacted": 3},
    ]});
    let puts = [put("a", "1", 2), put("a", "2", 3), put("a", "3", 4)];
    for refusal in [
        vec![("n1", "range", range.clone(), "fail", error())],
        vec![(
            "n1",
            "txn",
            json!({"then": [{"range": range}]}),
            "fail",
            error(),
        )],
        vec![("n1", "compact", json!({"revision": 3}), "fail", error())],
        vec![
            ("n1", "watch", watch, "ok", json!({"first": 0})),
            ("n1", "poll", json!({"stream": "s"}), "ok", responses),
        ],
    ] {
        for (before, after, is_excused) in [
            (vec![compact(3, "ok")], vec![], true),
            (vec![compact(3, "info"), compact(2, "ok")], vec![], true),
            (vec![], vec![], false),
            (vec![compact(2, "ok")], vec![], false),
            (vec![compact(3, "fail")], vec![], false),
            (vec![], vec![compact(3, "ok")], false),
        ] {
            let operations = [&puts[..], &before, &refusal, &after].concat();
            let analysis = written(&operations);
            let expected = Vec::from_iter((!is_excused).then_some("compaction"));
            assert_eq!(broken(&analysis), expected, "{operations:?}: {analysis}");
            let of_a_file = check::check(&sequence(&operations), &Options::default());
            assert_eq!(of_a_file.verdict, Verdict::Valid, "{of_a_file}");
        }
    }
}

#[test]
fn a_revision_that_was_reached_is_not_refused_as_a_future_one() {
    let error = json!("etcdserver: mvcc: required revision is a future revision");
    for (revision, serializable, verdict) in [
        (2, false, Verdict::Invalid),
        (3, false, Verdict::Valid),
        (2, true, Verdict::Valid),
    ] {
        let range =
            |revision| json!({"key": "a", "revision": revision, "serializable": serializable});
        let txn = json!({"then": [{"range": range(1)}], "else": [{"range": range(revision)}]});
        for (f, request) in [("range", range(revision)), ("txn", txn)] {
            let analysis = written(&[put("a", "1", 2), ("n2", f, request, "fail", error.clone())]);
            assert_eq!(analysis.verdict, verdict, "{f}: {analysis}");
        }
    }
}

#[test]
fn a_key_may_vanish_only_within_a_delete_that_had_begun() {
    let (names, mut chance) = (["a", "b", "bb", "c", "d"], ChaCha8Rng::seed_from_u64(5));
    let ends = ["", "", "\0", "a", "b", "bb", "c", "d"];
    for _ in 0..300 {
        let mut name = |names: &[&'static str]| names[chance.random_range(0..names.len())];
        let (key, spans) = (name(&names), [(); 4].map(|()| (name(&names), name(&ends))));
        let deletes = spans.map(|(key, end)| {
            (
                "n1",
                "delete",
                json!({"key": key, "end": end}),
                "info",
                Value::Null,
            )
        });
        let read = (
            "n1",
            "range",
            json!({"key": key}),
            "ok",
            json!({"revision": 3}),
        );
        let analysis =
            written(&[&[put(key, "1", 2)], &deletes[..2], &[read], &deletes[2..]].concat());
        let is_covered =
            (spans[..2].iter()).any(|(first, end)| Span::new(first, end).contains(key));
        assert_eq!(
            analysis.verdict == Verdict::Valid,
            is_covered,
            "{key} in {spans:?}"
        );
    }
}
