//! A run's specification survives every way in which it travels.

use std::path::Path;
use std::sync::LazyLock;

use netsplit::campaign::Trial;
use netsplit::fault::parse_plan;
use netsplit::plan::Plan;
use netsplit::run::{self, Test};
use netsplit::store::Spec;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::Place;

/// Each option accepts at least one of these, so a new option is covered without being named.
const VALUES: [&str; 28] = [
    "",
    "3",
    "7",
    "1000",
    "1.5s",
    "250ms",
    "2.5",
    "MAX",
    "2:1:0",
    "Stale",
    "leader",
    "NETEM",
    "relay",
    "fixed",
    "staggered",
    "random",
    "sticky",
    "etcd",
    "Consul",
    "register",
    "my system.toml",
    "-odd 'path\"",
    "serializable",
    "grpc",
    "all",
    "none",
    "bare-comparisons",
    "64KiB",
];

/// Each option's name, and those of the values that it accepts.
static ACCEPTED: LazyLock<Vec<(&str, Vec<&str>)>> = LazyLock::new(|| {
    let with_values = |name| {
        let accepts = |text: &&str| run::set_option(&mut Spec::default(), name, text).is_ok();
        (name, VALUES.into_iter().filter(accepts).collect())
    };
    run::options()
        .map(|option| with_values(option.setting.name))
        .collect()
});

fn draw(seed: u64) -> Spec {
    let (mut chance, mut spec) = (ChaCha8Rng::seed_from_u64(seed), Spec::default());
    for (name, accepted) in ACCEPTED.iter() {
        let text = accepted
            .choose(&mut chance)
            .unwrap_or_else(|| panic!("add a value of --{name} to VALUES"));
        if chance.random_ratio(1, 6) {
            run::set_option(&mut spec, name, text).unwrap();
        }
    }
    spec.server_flags = ["--a=b c", "-x"].map(String::from)[..chance.random_range(0..3)].into();
    spec
}

fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

#[test]
fn every_specification_survives_being_stored_replayed_and_handed_to_a_child() {
    let steps = parse_plan("sleep 1s").unwrap();
    let mut runnable = 0;
    for seed in 0..1000 {
        let spec = draw(seed);
        assert_eq!(through_json(&spec), spec, "seed {seed}");
        let trial = Trial::new(&spec, Some(&steps), Path::new("out"));
        assert_eq!(through_json(&trial), trial, "seed {seed}");

        let Ok(Test { spec: first, .. }) = through_json(&trial).test() else {
            continue;
        };
        runnable += 1;
        let saved = Plan {
            settings: run::plan_settings(&first),
            ..steps.clone()
        };
        let replay = Spec {
            plan: first.plan.clone(),
            fail_fast: first.fail_fast,
            ..run::without_plan_settings(&first)
        };
        let replayed = Test::with_plan(&replay, Some(parse_plan(&saved.to_string()).unwrap()));
        assert_eq!(replayed.unwrap().spec, first, "seed {seed}");
    }
    assert!(runnable > 100, "{runnable}");
}

#[test]
fn the_command_that_a_run_prints_gives_the_same_specification() {
    let place = Place::new();
    let options = "--faults none --time 50ms --keys 2 --values 4 --mix 1:0:0 --min-index --route Random --fail-fast";
    let run = |args: &str| place.netsplit(args).exits(0).json()["run"].clone();
    let first = run(&format!(
        "run --json {} --nodes 1 --rate max {options} -- --log-level=error",
        crate::small_etcd()
    ));
    let command = first["command"].as_str().unwrap();
    assert_eq!(
        run(&command.replacen("netsplit run", "run --json", 1))["spec"],
        first["spec"]
    );
    assert_eq!(first["spec"]["options"]["route"], "random");
}
