//! Choosing operations on registers.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use super::action::{Action, NAME, probe};
use super::expectations::Expectations;
use super::mix::Mix;
use crate::lab::NodeId;
use crate::plan::{Setting, Words, normalized, switch, whole_number};
use crate::workload::definition::{
    Config, Definition, FinalReads, Generator, Probe, Workload, chance,
};
use crate::workload::operation::{Failure, Key, Operation, Outcome, Success};

/// `--keys`
pub const KEYS: Setting = Setting {
    name: "keys",
    value_name: "N",
    help: "Independent keys, from 1 to 100000 [default: 1 register]",
    normalize: |text| Ok(whole_number(text, 1..=100_000)?.to_string()),
};
const VALUES: Setting = Setting {
    name: "values",
    value_name: "N",
    help: "Write values from 0 to N-1 to a register; 5 is the 2014 mix [default: each value once]",
    normalize: |text| Ok(whole_number(text, 1..=u32::MAX as usize)?.to_string()),
};
/// `--mix`
pub const MIX: Setting = Setting {
    name: "mix",
    value_name: "R:W:C",
    help: "The weights of a register's reads, writes and CAS [default: 1:1:1]",
    normalize: normalized::<Mix>,
};
const MIN_INDEX: Setting = Setting {
    name: "min-index",
    value_name: "",
    help: "Clients refuse a register's value if it is older than the newest that they have seen",
    normalize: switch,
};

/// The register workload.
pub const DEFINITION: Definition = Definition {
    name: NAME,
    settings: &[KEYS, VALUES, MIX, MIN_INDEX],
    variations: &[(MIX, &["8:1:1", "1:3:3", "1:1:0"])],
    verbs: &["read", "write"],
    overwrites: true,
    adapter_value,
    build,
};

struct Registers {
    seed: u64,
    clients: usize,
    keys: usize,
    mix: Mix,
    min_index: bool,
    /// Values are drawn from below this. Without it, each is written once.
    limit: Option<u32>,
    expectations: RefCell<Expectations>,
    plan_values: RefCell<Values>,
}

/// One client's values, which no other client has unless they are drawn from a range.
struct Values {
    chance: ChaCha8Rng,
    limit: Option<u32>,
    next_unique: i64,
    step: i64,
}

struct RegisterGenerator {
    shared: Rc<Registers>,
    values: Values,
    functions: WeightedIndex<u32>,
    /// The newest revision seen of each key, under `--min-index`.
    newest: HashMap<Key, u64>,
}

fn build(
    &Config {
        seed,
        clients,
        settings,
        ..
    }: &Config<'_>,
) -> Result<Rc<dyn Workload>> {
    let limit = settings.get(&VALUES)?;
    Ok(Rc::new(Registers {
        seed,
        clients,
        keys: settings.get(&KEYS)?.unwrap_or(1),
        mix: settings.get(&MIX)?.unwrap_or(Mix([1; 3])),
        min_index: settings.has(&MIN_INDEX),
        limit,
        expectations: RefCell::default(),
        plan_values: RefCell::new(Values::new(seed, clients, clients, limit)),
    }))
}

/// Taking a missing value for nil, or "3" for another value than 3, would raise a false alarm.
fn adapter_value(operation: &Operation, value: Option<&Value>) -> Result<Option<Value>> {
    if operation.access.changes {
        return Ok(None);
    }
    ensure!(
        value.is_some_and(|value| value.is_null() || value.is_i64()),
        "a read's `value` must be an integer or null"
    );
    Ok(value.cloned())
}

impl Registers {
    fn key(&self, number: usize) -> Key {
        if self.keys == 1 {
            Key::Only
        } else {
            Key::Numbered(number)
        }
    }

    fn begin(&self, key: Key, action: Action) -> Operation {
        self.expectations.borrow_mut().begin(key, action);
        action.on(key)
    }
}

impl Workload for Registers {
    fn generator(self: Rc<Self>, client: usize) -> Box<dyn Generator> {
        Box::new(RegisterGenerator {
            values: Values::new(self.seed, client, self.clients, self.limit),
            functions: WeightedIndex::new(self.mix.0.map(u32::from))
                .expect("a mix has a weight above zero"),
            newest: HashMap::new(),
            shared: self,
        })
    }

    fn request(&self, verb: &str, arguments: &mut Words) -> Result<Operation> {
        let (key, keys) = (arguments.number("--key")?.unwrap_or(0), self.keys);
        ensure!(
            key < keys,
            "there is no key {key} among {keys}, which count from 0: raise `keys`"
        );
        let action = match verb {
            "write" => Action::Write(self.plan_values.borrow_mut().draw()),
            _ => Action::Read,
        };
        Ok(self.begin(self.key(key), action))
    }

    fn probe(&self, node: NodeId, token: i64) -> Probe {
        probe(node, token)
    }

    /// Each client reads, and each key is read.
    fn final_operations(&self, client: usize) -> Vec<Operation> {
        let keys = (client % self.keys..self.keys).step_by(self.clients);
        keys.filter(|_| client < self.clients)
            .map(|key| Action::Read.on(self.key(key)))
            .collect()
    }

    fn final_reads(&self) -> FinalReads {
        FinalReads::OnePerKey
    }
}

impl Values {
    fn new(seed: u64, client: usize, clients: usize, limit: Option<u32>) -> Values {
        // One more than the clients, for the plan's own writes.
        Values {
            chance: chance(seed, client),
            limit,
            next_unique: client as i64 + 1,
            step: clients as i64 + 1,
        }
    }

    fn draw(&mut self) -> i64 {
        if let Some(limit) = self.limit {
            return self.chance.random_range(0..limit).into();
        }
        self.next_unique += self.step;
        self.next_unique - self.step
    }
}

impl Generator for RegisterGenerator {
    fn next_operation(&mut self) -> Operation {
        let key = self
            .shared
            .key(self.values.chance.random_range(0..self.shared.keys));
        let action = match self.values.chance.sample(&self.functions) {
            0 => Action::Read,
            1 => Action::Write(self.values.draw()),
            _ => Action::Cas(self.expected(key), self.values.draw()),
        };
        self.shared.begin(key, action)
    }

    fn complete(&mut self, operation: &Operation, mut outcome: Outcome) -> Outcome {
        if self.shared.min_index {
            outcome = outcome.and_then(|success| self.refuse_older(operation, success));
        }
        if let Some(action) = Action::of(operation) {
            self.shared
                .expectations
                .borrow_mut()
                .end(operation.key, action, outcome.is_ok());
        }
        outcome
    }

    /// A write that timed out may take effect at any later time, so it can explain a read that is
    /// in fact stale. The client therefore only reads for a while.
    fn while_uncertain(&self, operation: &Operation) -> Option<Operation> {
        let has_reads = self.shared.mix.0[0] > 0;
        (has_reads && operation.access.changes).then(|| Action::Read.on(operation.key))
    }
}

impl RegisterGenerator {
    fn expected(&mut self, key: Key) -> Option<i64> {
        if self.shared.limit.is_some() {
            return Some(self.values.draw());
        }
        let expectations = self.shared.expectations.borrow();
        // Some expect a value that is gone, since a database may also fail by accepting those.
        if self.values.chance.random_ratio(1, 8) {
            expectations.replaced(key)
        } else {
            expectations.likely(key)
        }
    }

    /// Only a read can be refused: a change that was acknowledged has happened.
    fn refuse_older(&mut self, operation: &Operation, success: Success) -> Outcome {
        let (newest, is_read) = (
            self.newest.entry(operation.key).or_default(),
            !operation.access.changes,
        );
        match success.revision {
            None if is_read => Err(Failure::Refused(
                "--min-index needs a revision, and the reply has none".into(),
            )),
            Some(revision) if is_read && revision < *newest => {
                Err(Failure::Refused("older than the newest index seen".into()))
            }
            revision => {
                *newest = revision.unwrap_or(0).max(*newest);
                Ok(success)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::plan::Settings;

    /// The share of CAS that succeed on one register, where each of five clients always has a
    /// request open, and these take effect in the order in which they were sent.
    fn cas_share(settings: &Settings) -> f64 {
        let config = Config {
            seed: 1,
            clients: 5,
            nodes: 1,
            settings,
        };
        let workload = build(&config).unwrap();
        let send = |mut generator: Box<dyn Generator>| (generator.next_operation(), generator);
        let generators = (0..config.clients).map(|client| workload.clone().generator(client));
        let mut open = VecDeque::from_iter(generators.map(send));
        let (mut register, mut tried, mut succeeded) = (None, 0, 0);
        while tried < 1000 {
            let (operation, mut generator) = open.pop_front().unwrap();
            let action = Action::of(&operation).unwrap();
            let outcome = match action {
                Action::Cas(old, _) if old != register => Err(Failure::Mismatch),
                _ => Ok(Success::default()),
            };
            if generator.complete(&operation, outcome).is_ok() {
                register = action.written().or(register);
                succeeded += u32::from(matches!(action, Action::Cas(..)));
            }
            tried += u32::from(matches!(action, Action::Cas(..)));
            open.push_back(send(generator));
        }
        f64::from(succeeded) / f64::from(tried)
    }

    #[test]
    fn most_cas_succeed_unless_their_values_are_drawn_from_a_range() {
        assert!(cas_share(&Settings::default()) > 0.75);
        assert!(cas_share(&Settings([("values".into(), "5".into())].into())) < 0.25);
    }
}
