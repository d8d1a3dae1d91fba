//! A run that can be made again: its options, its steps, and the ingredients that they amount to.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use itertools::Itertools;

use super::episodes::{INTERMISSION, endings};
use crate::fault::family;
use crate::plan::{Kind, Plan, Role, Setting, Step};
use crate::run::plan_settings;
use crate::store::Spec;
use crate::store::hunt::Ingredients;
use crate::system::{SYSTEMS, TUNE};
use crate::workload::kv::{DISABLE, ENABLE, Feature};
use crate::workload::register;

/// The sizes that a hunt gives a cluster.
pub(super) const SIZES: [usize; 3] = [1, 3, 5];
const MOST_ROUNDS: usize = 16;
/// A shorter load would save little beside the time that a cluster takes to start.
const SHORTEST_SLEEP: Duration = Duration::from_secs(2);

/// A run's options and steps.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Case {
    pub(super) options: Spec,
    pub(super) steps: Vec<Step>,
    /// How often the steps are carried out, each time from a healthy cluster.
    pub(super) rounds: usize,
}

/// The features that `--enable` or `--disable` names.
pub(super) fn named_features(options: &Spec, setting: &Setting) -> BTreeSet<Feature> {
    let names = options.settings.0.get(setting.name).into_iter();
    let names = names.flat_map(|names| names.split(','));
    names.flat_map(str::parse).collect()
}

impl Case {
    pub(super) fn workload(&self) -> &str {
        self.options.workload.as_deref().unwrap_or(register::NAME)
    }

    /// The features that are on.
    pub(super) fn features(&self) -> BTreeSet<Feature> {
        let [enabled, disabled] = [ENABLE, DISABLE].map(|it| named_features(&self.options, &it));
        let is_on = |feature: &Feature| match feature.known_harm() {
            Some(_) => enabled.contains(feature),
            None => !disabled.contains(feature),
        };
        Feature::of(self.workload()).filter(is_on).collect()
    }

    /// Turns on those of its workload's features that are in `on`, and the others off.
    pub(super) fn set_features(&mut self, on: &BTreeSet<Feature>) {
        let (rare, usual): (Vec<_>, Vec<_>) =
            Feature::of(self.workload()).partition(|feature| feature.known_harm().is_some());
        let enabled = rare.iter().filter(|it| on.contains(it)).join(",");
        let disabled = usual.iter().filter(|it| !on.contains(it)).join(",");
        self.set(&ENABLE, enabled);
        self.set(&DISABLE, disabled);
    }

    /// Gives a setting a list, or leaves the setting out if the list is empty.
    pub(super) fn set(&mut self, setting: &Setting, list: String) {
        match list.is_empty() {
            true => self.options.settings.0.remove(setting.name),
            false => self.options.settings.0.insert(setting.name.into(), list),
        };
    }

    /// The names of the system's own settings that it changes.
    pub(super) fn system_settings(&self) -> impl Iterator<Item = &'static str> {
        let settings = SYSTEMS.iter().flat_map(|system| system.settings);
        let changed = settings.filter(|setting| self.options.settings.has(setting));
        changed.map(|setting| setting.name)
    }

    /// The choices among a system file's settings, each as `NAME:VALUE`.
    pub(super) fn tuning(&self) -> impl Iterator<Item = &str> {
        let choices = self.options.settings.0.get(TUNE.name).into_iter();
        choices.flat_map(|choices| choices.split(','))
    }

    /// The same on fewer nodes, without the names for which no node is left.
    pub(super) fn on_nodes(&self, nodes: usize) -> Case {
        let (mut case, mut gone) = (self.clone(), Vec::new());
        case.options.nodes = Some(nodes.min(self.options.nodes()));
        case.steps.retain_mut(|step| {
            if let Step::Let { names, target, .. } = step {
                let others = usize::from(target.0 == [Role::Followers]);
                // The last name stays, since an episode may treat it unlike the rest.
                while names.len() > (nodes - others).max(2) {
                    gone.push(Role::Named(names.remove(names.len() - 2)));
                }
            }
            step.targets_mut().into_iter().all(|target| {
                target.0.retain(|role| !gone.contains(role));
                !target.0.is_empty()
            })
        });
        case
    }

    pub(super) fn has_faults(&self) -> bool {
        self.kinds().next().is_some()
    }

    /// What its bug needs, once nothing more can be left out of it.
    pub(super) fn needs(&self) -> Ingredients {
        let size = self.sizes().next_back();
        self.named(self.kinds(), size.into_iter())
    }

    /// All that it has which a bug may need.
    pub(super) fn ingredients(&self) -> Ingredients {
        let milder = (self.kinds()).flat_map(|kind| family(kind).milder_kinds(kind));
        self.named(self.kinds().chain(milder.copied()), self.sizes())
    }

    /// The kind of each of its faults.
    pub(super) fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.steps.iter().filter_map(Step::begins)
    }

    /// The sizes above one node that its cluster reaches.
    fn sizes(&self) -> impl DoubleEndedIterator<Item = usize> {
        let sizes = SIZES[1..].iter().copied();
        sizes.filter(|nodes| *nodes <= self.options.nodes())
    }

    fn named(
        &self,
        kinds: impl Iterator<Item = Kind>,
        sizes: impl Iterator<Item = usize>,
    ) -> Ingredients {
        (self.features().iter().map(Feature::to_string))
            .chain(kinds.map(|kind| kind.to_string()))
            .chain(self.system_settings().map(String::from))
            .chain(self.tuning().map(String::from))
            .chain(sizes.map(|nodes| format!("{nodes} nodes")))
            .collect()
    }

    /// The steps that set the load, and the rest.
    pub(super) fn split(&self) -> (&[Step], &[Step]) {
        let is_load = |step: &&Step| matches!(step, Step::Load(_));
        let count = self.steps.iter().take_while(is_load).count();
        self.steps.split_at(count)
    }

    /// The same with other steps.
    pub(super) fn with_steps(&self, steps: Vec<Step>) -> Case {
        Case {
            steps,
            options: self.options.clone(),
            ..*self
        }
    }

    /// The same with so many times the chances to fail.
    pub(super) fn repeated(&self, times: usize) -> Case {
        match self.steps[..] {
            [Step::Sleep(time)] => {
                self.with_steps(vec![Step::Sleep(time * times.min(MOST_ROUNDS) as u32)])
            }
            _ => Case {
                rounds: self.rounds.saturating_mul(times).min(MOST_ROUNDS),
                ..self.clone()
            },
        }
    }

    /// The same with a third of the chances to fail, if it can be that short.
    pub(super) fn shortened(&self) -> Option<Case> {
        match self.steps[..] {
            [Step::Sleep(time)] => (time > SHORTEST_SLEEP).then(|| {
                let third = Duration::from_secs(time.as_secs().div_ceil(3));
                self.with_steps(vec![Step::Sleep(third.max(SHORTEST_SLEEP))])
            }),
            _ => (self.rounds > 1).then(|| Case {
                rounds: self.rounds.div_ceil(3),
                ..self.clone()
            }),
        }
    }

    fn round(&self) -> Vec<Step> {
        let mut steps = self.split().1.to_vec();
        if self.rounds > 1 && self.has_faults() && steps.last() != Some(&INTERMISSION) {
            steps.extend(endings(&steps));
            steps.push(INTERMISSION);
        }
        steps
    }

    /// How many steps its text has.
    pub(super) fn length(&self) -> usize {
        self.split().0.len() + self.round().len()
    }

    pub(super) fn plan(&self) -> Plan {
        let rounds = std::iter::repeat_n(self.round(), self.rounds).flatten();
        self.split().0.iter().cloned().chain(rounds).collect()
    }

    /// A plan file, with its options.
    pub(super) fn text(&self) -> String {
        let repeats = self.rounds > 1;
        let once = if repeats { self.split().0 } else { &self.steps };
        let mut text = Plan {
            settings: plan_settings(&self.options),
            ..once.iter().cloned().collect()
        }
        .to_string();
        if repeats {
            let round = self.round().iter().join("\n  ");
            let _ = writeln!(text, "repeat {}\n  {round}\nend", self.rounds);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::parse_step;

    fn case(steps: &str) -> Case {
        Case {
            options: Spec::default(),
            steps: Result::from_iter(steps.split(';').map(parse_step)).unwrap(),
            rounds: 1,
        }
    }

    #[test]
    fn a_case_for_five_nodes_fits_three_and_then_needs_only_those() {
        let five = case("let a,b,c,d = followers; hold a,b,c; hold d; release b; release a");
        let three = five.on_nodes(3);
        let expected = case("let a,d = followers; hold a; hold d; release a");
        assert_eq!(three.steps, expected.steps);
        assert_eq!(three.needs().iter().join(", "), "3 nodes, hold");
        assert!(three.needs().is_subset(&five.ingredients()));
        assert!(!five.needs().is_subset(&three.ingredients()));
    }

    #[test]
    fn a_load_is_shortened_by_its_time_and_an_episode_by_its_rounds() {
        let shorter = |case| std::iter::successors(Some(case), Case::shortened).collect_vec();
        let loads = ["sleep 20s", "sleep 7s", "sleep 3s", "sleep 2s"].map(case);
        assert_eq!(shorter(loads[0].clone()), loads);
        let episodes = [4, 2, 1].map(|rounds| case("kill n1; sleep 9s").repeated(rounds));
        assert_eq!(shorter(episodes[0].clone()), episodes);
    }

    #[test]
    fn a_fault_includes_the_milder_kinds_and_a_tuning_only_itself() {
        let (kill, mut power) = (case("kill n1"), case("power-off n1"));
        assert!(kill.needs().is_subset(&power.ingredients()));
        assert!(!power.needs().is_subset(&kill.ingredients()));
        let other = power.ingredients();
        (power.options.settings.0).insert(TUNE.name.into(), "sync:off".into());
        assert!(!power.needs().is_subset(&other));
    }
}
