//! Where `netsplit report` writes, and what it refuses.

use serde_json::json;

use crate::story::Story;
use crate::support::Place;

fn place() -> Place {
    let place = Place::new();
    place.write(
        "history.jsonl",
        Story::partition(json!(1), json!(2)).jsonl(),
    );
    place
}

#[test]
fn the_page_goes_beside_the_history_or_where_it_is_sent() {
    let place = place();
    place
        .netsplit("report history.jsonl")
        .exits(0)
        .says("history.html");
    place.netsplit("report history.jsonl").exits(0);
    place
        .netsplit("report history.jsonl --out other.html")
        .exits(0);
    assert!(place.read("other.html") == place.read("history.html"));
    assert!(
        place
            .netsplit("report history.jsonl --out -")
            .exits(0)
            .stdout
            == place.read("history.html")
    );

    let mut piped = place.command("report -");
    piped.stdin(std::fs::File::open(place.path("history.jsonl")).unwrap());
    assert!(piped.output().unwrap().status.success());
    assert!(place.read("report.html") == place.read("history.html"));
}

#[test]
fn only_an_earlier_page_is_replaced() {
    let place = place();
    let history = place.read("history.jsonl");
    place
        .netsplit("report history.jsonl --out history.jsonl")
        .exits(254)
        .says("not a netsplit page");
    assert_eq!(place.read("history.jsonl"), history);

    std::os::unix::fs::symlink("elsewhere", place.path("history.html")).unwrap();
    place
        .netsplit("report history.jsonl")
        .exits(254)
        .says("is a link");
    assert!(!place.path("elsewhere").exists());
}

#[test]
fn bad_input_leaves_no_page() {
    let place = place();
    place.write("bad.log", "0 :ok :read 1\n");
    place.netsplit("report bad.log").exits(254).says("line 1");
    assert!(!place.path("bad.html").exists());
    place
        .netsplit("report history.jsonl --out no/page.html")
        .exits(254)
        .says("no such folder");
}

#[test]
fn the_options_of_check_apply() {
    let place = Place::new();
    place.write("zero.log", "0 :invoke :read nil\n0 :ok :read 0\n");
    place.netsplit("report zero.log").exits(1);
    place.netsplit("report zero.log --initial 0").exits(0);
    assert!(place.read("zero.html").contains("Valid"));
}
