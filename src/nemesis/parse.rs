//! Reading one step.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};

use super::units::{parse_bit_rate, parse_duration, parse_share};
use super::{Condition, Direction, FaultKind, LinkFault, Links, Load, ProcessAction};
use super::{Request, Role, Shape, Step, Target};
use crate::lab::{MAX_DELAY, MAX_JITTER, MAX_NODES};

const MAX_TIMES: usize = 100;
const UNITS: [&str; 11] = [
    "ns", "us", "ms", "s", "m", "h", "%", "bit", "kbit", "mbit", "gbit",
];
const VERBS: &str = "partition, cut, hold, release, delay, jitter, loss, duplicate, reorder, corrupt, rate, \
    heal, pause, resume, kill, restart, let, sleep, wait, read, write, load";

impl FromStr for Step {
    type Err = Error;

    fn from_str(text: &str) -> Result<Step> {
        let mut words = Words::split(text);
        let verb = words.need("a step")?;
        let step = match verb.as_str() {
            "partition" => Step::Partition(shape(&mut words)?),
            "release" => Step::Heal(Some(FaultKind::Hold), links(&mut words)?),
            "heal" => heal(&mut words)?,
            "let" => binding(&mut words)?,
            "sleep" => Step::Sleep(parse_duration(&words.need("a duration")?)?),
            "wait" => wait(&mut words)?,
            "read" | "write" => Step::Request(request(verb == "write", &mut words)?),
            "load" => Step::Load(match words.need("on, off or a rate")?.as_str() {
                "on" => Load::On,
                "off" => Load::Off,
                rate => Load::At(rate.parse()?),
            }),
            _ => match verb.parse::<ProcessAction>() {
                Ok(action) => process(action, &mut words)?,
                Err(_) => {
                    let fault = link_fault(&verb, &mut words)?;
                    Step::Fault(fault, links(&mut words)?.unwrap_or(Links::of(Role::All)))
                }
            },
        };
        if let Some(extra) = words.next() {
            bail!("`{verb}` has no use for {extra:?} here (a list of nodes takes commas: n1,n2)");
        }
        if let Step::Heal(..) | Step::Process(ProcessAction::Resume | ProcessAction::Restart, _) =
            step
        {
            refuse_shifting_roles(step.clone())?;
        }
        Ok(step)
    }
}

/// `resume leader` would miss the paused node once another leads, and leave the fault in force.
fn refuse_shifting_roles(mut step: Step) -> Result<()> {
    let verb = step.verb();
    for role in step.targets_mut().into_iter().flat_map(|target| &target.0) {
        ensure!(
            matches!(
                role,
                Role::All | Role::Clients | Role::Node(_) | Role::Named(_)
            ),
            "`{role}` may be other nodes by now: use `{verb}` alone, or bind a name first with `let x = {role}`"
        );
    }
    Ok(())
}

fn link_fault(verb: &str, words: &mut Words) -> Result<LinkFault> {
    let share = |words: &mut Words| parse_share(&words.need("a share such as 20%")?);
    let time = |words: &mut Words, most: Duration| {
        let time = parse_duration(&words.need("a duration such as 50ms")?)?;
        ensure!(time <= most, "{verb} is at most {most:?}");
        Ok(time)
    };
    Ok(match verb {
        "cut" => LinkFault::Cut,
        "hold" => LinkFault::Hold,
        "delay" => LinkFault::Delay(time(words, MAX_DELAY)?),
        "jitter" => LinkFault::Jitter(time(words, MAX_JITTER)?),
        "loss" => LinkFault::Loss(share(words)?),
        "duplicate" => LinkFault::Duplicate(share(words)?),
        "reorder" => LinkFault::Reorder(share(words)?),
        "corrupt" => LinkFault::Corrupt(share(words)?),
        "rate" => LinkFault::Rate(parse_bit_rate(&words.need("a rate such as 1mbit")?)?),
        _ => bail!("{verb:?} is not a step; the steps are {VERBS}"),
    })
}

fn links(words: &mut Words) -> Result<Option<Links>> {
    let mut towards = None;
    for direction in [Direction::To, Direction::From, Direction::With] {
        if let Some(peers) = words.option(&format!("--{direction}"))? {
            ensure!(
                towards.is_none(),
                "give only one of --to, --from and --with"
            );
            towards = Some((direction, target(&peers)?));
        }
    }
    let hosts = words.next().map(|hosts| target(&hosts)).transpose()?;
    Ok(match towards {
        Some((direction, peers)) => Some(Links {
            hosts: hosts.unwrap_or(Role::All.into()),
            direction,
            peers,
        }),
        None => hosts.map(Links::of),
    })
}

fn heal(words: &mut Words) -> Result<Step> {
    let kind = words
        .0
        .first()
        .and_then(|word| word.parse::<FaultKind>().ok());
    if let Some(kind) = kind {
        ensure!(
            kind.is_on_links(),
            "`heal` is for links; a {kind} ends with `{}`",
            Step::ending(kind).verb()
        );
        words.next();
    }
    Ok(Step::Heal(kind, links(words)?))
}

fn shape(words: &mut Words) -> Result<Shape> {
    let first = words.need("a shape or a group of nodes")?;
    if let Some(shape) = Shape::NAMED
        .into_iter()
        .find(|shape| shape.to_string() == first)
    {
        return Ok(shape);
    }
    let mut groups = vec![nodes(&first)?];
    while words.0.first().is_some_and(|word| word == "/") {
        words.next();
        groups.push(nodes(&words.need("a group of nodes after /")?)?);
    }
    ensure!(
        words.0.is_empty(),
        "put commas between the nodes of a group, and / between groups"
    );
    Ok(Shape::Groups(groups))
}

fn process(action: ProcessAction, words: &mut Words) -> Result<Step> {
    let target = match action {
        ProcessAction::Pause | ProcessAction::Kill => words.need("nodes")?,
        ProcessAction::Resume | ProcessAction::Restart => words.next().unwrap_or("all".into()),
    };
    Ok(Step::Process(action, nodes(&target)?))
}

fn binding(words: &mut Words) -> Result<Step> {
    let names: Vec<_> = words.need("a name")?.split(',').map(String::from).collect();
    for (at, name) in names.iter().enumerate() {
        let taken = name.parse::<FaultKind>().is_ok()
            || Shape::NAMED.iter().any(|shape| shape.to_string() == *name);
        ensure!(
            matches!(role(name)?, Role::Named(_)) && !taken,
            "{name:?} already has a meaning: choose another name"
        );
        ensure!(!names[..at].contains(name), "{name:?} is named twice");
    }
    ensure!(
        words.next().as_deref() == Some("="),
        "expected `let NAME = NODES`"
    );
    Ok(Step::Let(names, nodes(&words.need("nodes")?)?))
}

fn wait(words: &mut Words) -> Result<Step> {
    const CONDITIONS: &str = "leader, new-leader, election, write, requests or recovery";
    let within = words
        .option("--within")?
        .map(|time| parse_duration(&time))
        .transpose()?;
    let optional = words.flag("--optional");
    let condition = match words.need(CONDITIONS)?.as_str() {
        "leader" => Condition::Leader,
        "new-leader" => Condition::NewLeader,
        "election" => Condition::Election,
        "write" => Condition::Write(nodes(&words.next().unwrap_or("all".into()))?),
        "requests" => Condition::Requests,
        "recovery" => Condition::Recovery,
        other => bail!("cannot wait for {other:?}: expected {CONDITIONS} (`sleep` lets time pass)"),
    };
    Ok(Step::Wait {
        condition,
        within,
        optional,
    })
}

fn request(write: bool, words: &mut Words) -> Result<Request> {
    let mut number = |name, default| match words.option(name)? {
        Some(text) => text
            .parse::<usize>()
            .with_context(|| format!("{name} takes a whole number, not {text:?}")),
        None => Ok(default),
    };
    let (key, times) = (number("--key", 0)?, number("--times", 1)?);
    ensure!(
        (1..=MAX_TIMES).contains(&times),
        "--times is from 1 to {MAX_TIMES}"
    );
    let background = words.flag("&") | words.flag("--background");
    Ok(Request {
        write,
        nodes: nodes(&words.need("nodes")?)?,
        key,
        times,
        background,
    })
}

fn nodes(text: &str) -> Result<Target> {
    let target = target(text)?;
    ensure!(
        !target.0.contains(&Role::Clients),
        "`clients` can only be an end of a link, as in `cut clients --with n1`"
    );
    Ok(target)
}

fn target(text: &str) -> Result<Target> {
    text.split(',').map(role).collect::<Result<_>>().map(Target)
}

fn role(word: &str) -> Result<Role> {
    use Role::{All, Clients, Follower, Followers, Leader, Majority, Minority, One};
    let fixed = [
        All, Clients, Leader, Follower, Followers, One, Minority, Majority,
    ];
    if let Some(role) = fixed.into_iter().find(|role| role.to_string() == word) {
        return Ok(role);
    }
    if word
        .strip_prefix('n')
        .is_some_and(|number| number.parse::<u64>().is_ok())
    {
        let node = word
            .parse()
            .ok()
            .with_context(|| format!("there is no {word}: nodes are n1 to n{MAX_NODES}"))?;
        return Ok(Role::Node(node));
    }
    let is_name = word.starts_with(char::is_alphabetic)
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "-_".contains(c));
    ensure!(is_name, "{word:?} is not a node, a role or a name");
    Ok(Role::Named(word.into()))
}

/// The words of a step that are still to be read, in lower case.
struct Words(Vec<String>);

impl Words {
    /// Splits so that spacing does not matter: `n1, n2` and `50 ms` are one word each.
    fn split(text: &str) -> Words {
        let spaced = text
            .to_lowercase()
            .replace('/', " / ")
            .replace('=', " = ")
            .replace('&', " & ");
        let mut words: Vec<String> = Vec::new();
        for word in spaced.split_whitespace() {
            match words.last_mut() {
                Some(last) if last.starts_with("--") && word == "=" => {}
                Some(last) if last.ends_with(',') || word.starts_with(',') => last.push_str(word),
                Some(last) if UNITS.contains(&word) && last.parse::<f64>().is_ok() => {
                    last.push_str(word)
                }
                _ => words.push(word.into()),
            }
        }
        Words(words)
    }

    fn next(&mut self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.remove(0))
    }

    fn need(&mut self, what: &str) -> Result<String> {
        self.next().with_context(|| format!("expected {what}"))
    }

    fn flag(&mut self, name: &str) -> bool {
        self.0
            .iter()
            .position(|word| word == name)
            .map(|at| self.0.remove(at))
            .is_some()
    }

    fn option(&mut self, name: &str) -> Result<Option<String>> {
        let Some(at) = self.0.iter().position(|word| word == name) else {
            return Ok(None);
        };
        ensure!(at + 1 < self.0.len(), "{name} needs a value");
        Ok(self.0.drain(at..=at + 1).next_back())
    }
}
