//! Reading one step.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use strum::VariantArray;

use super::fault::{End, Ending, Fault, Kind, RELEASED};
use super::phrase::Phrase;
use super::shape::Shape;
use super::step::{Condition, Load, LogLine, Request, Step};
use super::target::{Links, Role};
use super::units::parse_duration;
use super::words::{Words, role, target};

const MAX_TIMES: usize = 100;

/// The verbs that fault families and workloads add to plans.
pub struct Vocabulary {
    /// Every kind of fault.
    pub kinds: Vec<Kind>,
    /// Reads what follows the name of a kind.
    pub fault: fn(Kind, &mut Words) -> Result<Fault>,
    /// The verbs of requests.
    pub requests: Vec<&'static str>,
}

impl Vocabulary {
    fn kind(&self, name: &str) -> Option<Kind> {
        self.kinds.iter().copied().find(|kind| kind.name == name)
    }

    fn verbs(&self) -> String {
        let kinds = self.kinds.iter().map(Kind::to_string);
        let endings = Ending::VARIANTS.iter().map(Ending::to_string);
        let others = ["release", "let", "sleep", "wait", "load"]
            .iter()
            .chain(&self.requests);
        kinds
            .chain(endings)
            .chain(others.map(|verb| verb.to_string()))
            .join(", ")
    }
}

impl Step {
    /// Reads a step.
    pub fn parse(text: &str, vocabulary: &Vocabulary) -> Result<Step> {
        let mut words = Words::split(text);
        let verb = words.need("a step")?;
        let step = match verb.as_str() {
            "release" => end(End {
                kind: vocabulary.kind(RELEASED),
                links: words.links()?,
                ..End::all(Ending::Heal)
            })?,
            "heal" => heal(&mut words, vocabulary)?,
            "let" => binding(&mut words, vocabulary)?,
            "sleep" => Step::Sleep(parse_duration(&words.need("a duration")?)?),
            "wait" => wait(&mut words, vocabulary)?,
            "load" => Step::Load(match words.need("on, off or a rate")?.as_str() {
                "on" => Load::On,
                "off" => Load::Off,
                rate => Load::At(rate.parse()?),
            }),
            _ => {
                if let Some(kind) = vocabulary.kind(&verb) {
                    Step::Fault((vocabulary.fault)(kind, &mut words)?)
                } else if let Ok(ending) = verb.parse() {
                    end(End {
                        process: match ending {
                            Ending::Resume | Ending::Restart => words.option("--process")?,
                            Ending::Heal | Ending::Rejoin => None,
                        },
                        optional: ending == Ending::Rejoin && words.flag("--optional"),
                        links: Some(Links::of(words.nodes_or_all()?)),
                        ..End::all(ending)
                    })?
                } else if let Some(verb) = vocabulary.requests.iter().find(|known| **known == verb)
                {
                    request(verb, &mut words)?
                } else {
                    bail!(
                        "{verb:?} is not a step; the steps are {}",
                        vocabulary.verbs()
                    )
                }
            }
        };
        words.finish(&verb)?;
        Ok(step)
    }
}

/// `resume leader` would miss the paused node once another leads, and leave the fault in force.
fn end(end: End) -> Result<Step> {
    let mut step = Step::End(end);
    let verb = step.verb();
    for role in step.targets_mut().into_iter().flat_map(|target| &target.0) {
        ensure!(
            role.is_fixed(),
            "`{role}` may be other nodes by now: use `{verb}` alone, or bind a name first with `let x = {role}`"
        );
    }
    Ok(step)
}

fn heal(words: &mut Words, vocabulary: &Vocabulary) -> Result<Step> {
    let kind = words.0.first().and_then(|word| vocabulary.kind(word));
    if let Some(kind) = kind {
        match kind.ended_by {
            Some(Ending::Heal) => words.take(),
            Some(ending) => bail!("`heal` does not end a {kind}: that ends with `{ending}`"),
            None => bail!("a {kind} is over at once, so there is nothing to heal"),
        };
    }
    end(End {
        kind,
        links: words.links()?,
        ..End::all(Ending::Heal)
    })
}

fn binding(words: &mut Words, vocabulary: &Vocabulary) -> Result<Step> {
    let running = words.flag("--running");
    let names: Vec<_> = words.need("a name")?.split(',').map(String::from).collect();
    for (at, name) in names.iter().enumerate() {
        refuse_taken(name, vocabulary)?;
        ensure!(!names[..at].contains(name), "{name:?} is named twice");
    }
    ensure!(
        words.take().as_deref() == Some("="),
        "expected `let NAME = NODES`"
    );
    Ok(Step::Let {
        names,
        target: words.nodes()?,
        running,
    })
}

fn refuse_taken(name: &str, vocabulary: &Vocabulary) -> Result<()> {
    let taken = vocabulary
        .kind(name)
        .is_some_and(|kind| kind.ended_by == Some(Ending::Heal))
        || Shape::NAMED.iter().any(|shape| shape.to_string() == name);
    ensure!(
        matches!(role(name)?, Role::Named(_)) && !taken,
        "{name:?} already has a meaning: choose another name"
    );
    Ok(())
}

fn log_line(words: &mut Words, vocabulary: &Vocabulary) -> Result<LogLine> {
    // The options end the text, so that `--on n1 n2` cannot add to it.
    let text = words.0.iter().take_while(|word| !word.starts_with("--"));
    let text = words.0.drain(..text.count()).join(" ");
    let nodes = target(words.option("--on")?.as_deref().unwrap_or("all"))?;
    let name = words.option("--as")?;
    name.iter()
        .try_for_each(|name| refuse_taken(name, vocabulary))?;
    Ok(LogLine {
        phrase: Phrase::new(text)?,
        nodes,
        name,
    })
}

fn wait(words: &mut Words, vocabulary: &Vocabulary) -> Result<Step> {
    const CONDITIONS: &str = "leader, new-leader, election, write, requests, recovery or log";
    let within = words
        .option("--within")?
        .map(|time| parse_duration(&time))
        .transpose()?;
    let optional = words.flag("--optional");
    let condition = match words.need(CONDITIONS)?.as_str() {
        "leader" => Condition::Leader,
        "new-leader" => Condition::NewLeader,
        "election" => Condition::Election,
        "write" => Condition::Write(words.nodes_or_all()?),
        "requests" => Condition::Requests,
        "recovery" => Condition::Recovery,
        "log" => Condition::Log(log_line(words, vocabulary)?),
        other => bail!("cannot wait for {other:?}: expected {CONDITIONS} (`sleep` lets time pass)"),
    };
    Ok(Step::Wait {
        condition,
        within,
        optional,
    })
}

fn request(verb: &'static str, words: &mut Words) -> Result<Step> {
    let times = words.number("--times")?.unwrap_or(1);
    ensure!(
        (1..=MAX_TIMES).contains(&times),
        "--times is from 1 to {MAX_TIMES}"
    );
    let background = words.flag("&") | words.flag("--background");
    // Options with a value may stand before the nodes.
    let pairs = words.0.as_chunks().0.iter();
    let leading = pairs.take_while(|[name, _]| name.starts_with("--")).count();
    words.0.rotate_left(2 * leading);
    let nodes = words.nodes()?;
    Ok(Step::Request(Request {
        verb,
        nodes,
        arguments: std::mem::take(&mut words.0),
        times,
        background,
    }))
}
