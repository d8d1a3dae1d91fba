//! The words of one step.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use super::shape::Shape;
use super::target::{Direction, Links, Role, Target};
use crate::lab::MAX_NODES;

const UNITS: [&str; 11] = [
    "ns", "us", "ms", "s", "m", "h", "%", "bit", "kbit", "mbit", "gbit",
];

/// The words of a step that are still to be read, in lower case.
#[derive(Clone, Debug)]
pub struct Words(pub Vec<String>);

impl Words {
    /// Splits so that spacing does not matter: `n1, n2` and `50 ms` are one word each.
    pub fn split(text: &str) -> Words {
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

    /// Takes the next word.
    pub fn take(&mut self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.remove(0))
    }

    /// Takes the next word, which must be there. `what` says what was expected.
    pub fn need(&mut self, what: &str) -> Result<String> {
        self.take().with_context(|| format!("expected {what}"))
    }

    /// Takes this word from wherever it is, and says whether it was there.
    pub fn flag(&mut self, name: &str) -> bool {
        let at = self.0.iter().position(|word| word == name);
        at.map(|at| self.0.remove(at)).is_some()
    }

    /// Takes `name` and the value after it, from wherever they are.
    pub fn option(&mut self, name: &str) -> Result<Option<String>> {
        let Some(at) = self.0.iter().position(|word| word == name) else {
            return Ok(None);
        };
        ensure!(at + 1 < self.0.len(), "{name} needs a value");
        Ok(self.0.drain(at..=at + 1).next_back())
    }

    /// Takes an option whose value is a whole number.
    pub fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            text.parse()
                .ok()
                .with_context(|| format!("{name} takes a whole number, not {text:?}"))
        };
        self.option(name)?.map(parse).transpose()
    }

    /// Takes a list of nodes.
    pub fn nodes(&mut self) -> Result<Target> {
        let target = target(&self.need("nodes")?)?;
        ensure!(
            !target.0.contains(&Role::Clients),
            "`clients` can only be an end of a link, as in `cut clients --with n1`"
        );
        Ok(target)
    }

    /// Takes a list of nodes, or gives all if no word is left.
    pub fn nodes_or_all(&mut self) -> Result<Target> {
        if self.0.is_empty() {
            Ok(Role::All.into())
        } else {
            self.nodes()
        }
    }

    /// Takes links, if any are named. Take a step's other options first.
    pub fn links(&mut self) -> Result<Option<Links>> {
        let mut towards = None;
        for direction in [Direction::To, Direction::From, Direction::With] {
            if let Some(peers) = self.option(&format!("--{direction}"))? {
                ensure!(
                    towards.is_none(),
                    "give only one of --to, --from and --with"
                );
                towards = Some((direction, target(&peers)?));
            }
        }
        let hosts = self.take().map(|hosts| target(&hosts)).transpose()?;
        Ok(match towards {
            Some((direction, peers)) => Some(Links {
                hosts: hosts.unwrap_or(Role::All.into()),
                direction,
                peers,
            }),
            None => hosts.map(Links::of),
        })
    }

    /// Takes the shape of a partition. Take a step's other options first.
    pub fn shape(&mut self) -> Result<Shape> {
        ensure!(!self.0.is_empty(), "expected a shape or a group of nodes");
        if let Some(shape) = Shape::NAMED
            .into_iter()
            .find(|shape| shape.to_string() == self.0[0])
        {
            self.take();
            return Ok(shape);
        }
        let mut groups = vec![self.nodes()?];
        while self.0.first().is_some_and(|word| word == "/") {
            self.take();
            ensure!(!self.0.is_empty(), "expected a group of nodes after /");
            groups.push(self.nodes()?);
        }
        ensure!(
            self.0.is_empty(),
            "put commas between the nodes of a group, and / between groups"
        );
        Ok(Shape::Groups(groups))
    }

    /// Refuses any word that is left over in a step with this verb.
    pub fn finish(&self, verb: &str) -> Result<()> {
        ensure!(
            self.0.is_empty(),
            "`{verb}` has no use for {:?} here (a list of nodes takes commas: n1,n2)",
            self.0[0]
        );
        Ok(())
    }
}

pub(super) fn target(text: &str) -> Result<Target> {
    text.split(',').map(role).collect::<Result<_>>().map(Target)
}

pub(super) fn role(word: &str) -> Result<Role> {
    use Role::{All, Clients, Follower, Followers, Leader, Majority, Minority, NotUpgraded, One};
    let fixed = [
        All,
        Clients,
        Leader,
        Follower,
        Followers,
        One,
        Minority,
        Majority,
        NotUpgraded,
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
