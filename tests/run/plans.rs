//! Reading plans.

use netsplit::fault::parse_plan;
use netsplit::plan::{BUILT_IN, Plan};
use netsplit::run::Test;
use netsplit::store::Spec;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::Place;

const EVERY_STEP: &str = "\
set nodes 5
set min-index
load off
load 2.5
load max
let old = leader
let a,b = followers
let c = one --running
partition n1,n2
partition n1,n2,n3 / n3,n4,n5
partition ring
cut n1 --to n2
cut clients --with old
hold a,b --from old
release a --from old
delay 50ms n1 --to n2
jitter 1500us all
loss 0.5% leader
duplicate 20% minority
reorder 100% majority
corrupt 1% one
rate 1500kbit follower
heal delay n1
heal
pause old
resume all
kill followers
restart n1
sleep 430ms
wait new-leader --within 5s --optional
wait write a
wait log became leader at term 2 --on a,b --as winner --within 1s
kill winner
read old --key 1 --times 3 &
write n2
";

/// Validates a plan as a run with this one option would.
fn validate(plan: &Plan, option: &str, value: &str) -> anyhow::Result<()> {
    let mut spec = Spec::default();
    spec.set(option, value)?;
    Test::with_plan(&spec, Some(plan.clone())).map(drop)
}

#[test]
fn a_plan_is_written_as_it_is_read() {
    let plan = parse_plan(EVERY_STEP).unwrap();
    assert_eq!(plan.to_string(), EVERY_STEP);
    validate(&plan, "keys", "2").unwrap();
    for (name, text) in BUILT_IN {
        parse_plan(text)
            .and_then(|plan| Test::with_plan(&Spec::default(), Some(plan)))
            .expect(name);
    }
}

#[test]
fn the_way_that_it_is_typed_or_saved_makes_no_difference() {
    for variant in [
        EVERY_STEP.to_uppercase(),
        format!("\u{feff}{}", EVERY_STEP.replace('\n', "\r\n")),
        EVERY_STEP.replace('\n', " # why\r"),
        EVERY_STEP
            .replace('\n', "  \n\n\t")
            .replace(' ', " \u{a0}\t"),
        EVERY_STEP
            .replace(',', " , ")
            .replace("ms", " ms")
            .replace('%', " %"),
        EVERY_STEP
            .replace(" / ", "/")
            .replace(" = ", "=")
            .replace(" &", "&")
            .replace("--to ", "--to="),
        EVERY_STEP
            .replace("430ms", "0.43s")
            .replace("1500kbit", "1.5mbit")
            .replace("resume all", "resume"),
    ] {
        assert_eq!(
            parse_plan(&variant).unwrap().to_string(),
            EVERY_STEP,
            "{variant:?}"
        );
    }
}

#[test]
fn repeats_nest() {
    let plan = parse_plan("repeat 2\nheal\nrepeat 3\nsleep 1s\nend\nend").unwrap();
    assert_eq!(
        plan.lines
            .iter()
            .map(|line| line.number)
            .collect::<Vec<_>>(),
        [2, 4, 4, 4, 2, 4, 4, 4]
    );
}

#[test]
fn a_mistake_is_reported_with_its_line_before_anything_starts() {
    let place = Place::new();
    for (mistake, cause) in [
        ("partiton n1", "is not a step"),
        ("cut n6", "there is no n6 in a lab of 5"),
        ("cut n0", "there is no n0"),
        ("cut n1 n2", "takes commas"),
        ("cut n1 --to n1", "touches no link"),
        ("partition all", "touches no link"),
        ("partition n1 n2", "put commas between"),
        ("pause x", "a name that `let` has bound"),
        ("resume leader", "may be other nodes by now"),
        ("let a,b,c,d,e = followers", "5 names need as many nodes"),
        ("let leader = n1", "already has a meaning"),
        ("wait log --as x", "some words of a log line"),
        ("wait log ready --in n1", "has no use for \"--in\""),
        ("wait log ready --on n1 n2", "takes commas"),
        ("wait log ready --on n6", "there is no n6"),
        ("wait log ready --on clients", "is for nodes"),
        ("wait log ready --as leader", "already has a meaning"),
        ("loss 0.2", "from 0% to 100%"),
        ("delay 50", "not a duration"),
        ("jitter 50s", "at most"),
        ("read n1 --key 1", "there is no key 1"),
        ("repeat 2", "without `end`"),
        ("end", "without `repeat`"),
        ("set min-index --", "unexpected value"),
        ("set nodes 51", "1..=50"),
        ("set bin /bin/sh", "a plan cannot set \"bin\""),
        ("set system evil.toml", "can only name etcd"),
    ] {
        place.write("p", format!("# A comment\n\n{mistake}\nheal"));
        place
            .netsplit("run --plan p --bin /nonexistent")
            .exits(254)
            .says("line 3")
            .says(cause);
    }
    place
        .netsplit("run --plan nameless")
        .exits(254)
        .says("read-index-retry");
    assert!(!place.path("store").exists());
}

#[test]
fn plans_past_a_limit_are_refused() {
    for (text, cause) in [
        (
            "repeat 999999999999\n".repeat(2) + "heal\nend\nend",
            "at most 200000 steps",
        ),
        ("repeat 1\n".repeat(100_000), "nests at most 16"),
        ("heal\n".repeat(200_001), "at most 200000 steps"),
        (
            format!("cut {}n1", "n1,".repeat(1_000_000)),
            "at most 16384 bytes",
        ),
    ] {
        assert!(
            format!("{:#}", parse_plan(&text).unwrap_err()).contains(cause),
            "{cause}"
        );
    }
    Place::new()
        .netsplit("run --plan /dev/zero")
        .exits(254)
        .says("larger than 64 MiB");
}

/// The text with a few spans dropped, doubled, or replaced by another part of it.
pub fn mutated(text: &str, seed: u64) -> String {
    let (mut chance, mut text) = (
        ChaCha8Rng::seed_from_u64(seed),
        text.chars().collect::<Vec<_>>(),
    );
    for _ in 0..chance.random_range(1..4) {
        let mut span = || {
            let start = chance.random_range(0..text.len());
            start..text.len().min(start + chance.random_range(0..8))
        };
        let (from, to) = (span(), span());
        let piece = text[from].to_vec();
        text.splice(to, piece);
    }
    text.into_iter().collect()
}

#[test]
fn a_mutated_plan_reads_back_the_same_or_is_refused_with_a_line() {
    let mut accepted = 0;
    for seed in 0..2000 {
        let plan = parse_plan(&mutated(EVERY_STEP, seed));
        match plan.and_then(|plan| validate(&plan, "keys", "2").map(|()| plan.to_string())) {
            Ok(text) => {
                assert_eq!(parse_plan(&text).unwrap().to_string(), text, "seed {seed}");
                accepted += 1;
            }
            Err(error) => assert!(
                format!("{error:#}").contains("line "),
                "seed {seed}: {error:#}"
            ),
        }
    }
    assert!((20..1980).contains(&accepted), "{accepted}");
}

#[test]
fn a_mistake_in_the_second_round_is_found_before_anything_starts() {
    let outcome = |last: &str| {
        let text = format!("let x = n1\nrepeat 2\ncut x --to n2\nlet x = {last}\nend");
        validate(&parse_plan(&text).unwrap(), "nodes", "3")
    };
    outcome("n3").unwrap();
    assert!(format!("{:#}", outcome("n2").unwrap_err()).contains("line 3"));
}
