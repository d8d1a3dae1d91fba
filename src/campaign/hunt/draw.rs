//! From a seed to one run's options and plan. What the user gave stays as given.
//!
//! Features mask each other, so each run has a few of them and leaves the rest out.

use std::time::Duration;

use itertools::Itertools;
use rand::RngExt;

use super::case::{Case, named_features};
use super::episodes::{EpisodeGenerator, INTERMISSION};
use super::space::Space;
use crate::fault::clock::FREEZE;
use crate::fault::disk::POWER_OFF;
use crate::fault::link::{CUT, HOLD, PARTITION};
use crate::fault::process::{KILL, PAUSE};
use crate::fault::{self, ClusterShape, Dice};
use crate::plan::{Kind, Load, Rate, Step};
use crate::store::hunt::Signature;
use crate::store::{LONGEST_POLL, On, Route, Spec};
use crate::system::TUNE;
use crate::workload::kv::{DISABLE, ENABLE, Feature};
use crate::workload::register::{self, MIX};
use crate::workload::{Definition, set};

/// The most operations a second that a hunt asks for.
pub(super) const HIGHEST_RATE: f64 = 300.0;
/// About how many election timeouts an episode and its recovery take.
const EPISODE_UNITS: u32 = 4;
/// Starting a process and TCP's timers do not shrink with the election timeout.
const SHORTEST_EPISODE: Duration = Duration::from_secs(3);
const SHORTEST_POLL: Duration = Duration::from_millis(200);
const CALM: Duration = Duration::from_secs(1);
const MOST_EPISODES: u128 = 40;
/// So many draws of one workload are looked at for a run that avoids every finding.
const DRAWS_PER_WORKLOAD: usize = 24;
/// The kinds that make a node lag without knowing it.
const LAGGING_KINDS: [Kind; 5] = [HOLD, PAUSE, KILL, PARTITION, CUT];

/// What a run's episodes are like.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    NoFaults,
    LaggingNode,
    OverlappingFaults,
}

impl Space {
    /// The run of this seed, with as many episodes as fit in `time`, and at least one. Where it
    /// can, it lacks something that each of the `found` bugs needs, since they would end it early.
    pub(super) fn draw(&self, seed: u64, time: Duration, found: &[&Signature]) -> Case {
        let mut dice = Dice::new(seed, self.usual_timeout, self.cluster);
        let reached = |case: &Case| {
            let ingredients = case.ingredients();
            let is_reached = |bug: &&&Signature| bug.is_within_reach(case.workload(), &ingredients);
            found.iter().filter(is_reached).count()
        };
        // A workload with more features has more to find.
        let weight = |workload: &Definition| 1 + Feature::of(workload.name).count() / 6;
        let mut workloads = (self.workloads.iter())
            .flat_map(|workload| std::iter::repeat_n(*workload, weight(workload)))
            .collect_vec();
        let mut best: Option<(usize, Case)> = None;
        while !workloads.is_empty() {
            let workload = dice.pick(&workloads);
            workloads.retain(|other| other.name != workload.name);
            for _ in 0..DRAWS_PER_WORKLOAD {
                let mut case = self.draw_of(workload, time, &mut dice);
                case.options.seed = Some(seed);
                let count = reached(&case);
                if count == 0 {
                    return case;
                } else if best.as_ref().is_none_or(|(fewest, _)| count < *fewest) {
                    best = Some((count, case));
                }
            }
        }
        best.expect("a hunt has a workload").1
    }

    fn draw_of(&self, workload: &Definition, time: Duration, dice: &mut Dice) -> Case {
        // A plan's own reads and writes are nearly all that these can do.
        let works_without_load = [register::NAME, set::NAME].contains(&workload.name);
        let style = self.style(works_without_load, dice);
        let mut options = self.draw_cluster(style, dice);
        options.workload = (!self.has_app).then(|| workload.name.into());

        // Load hides some bugs as surely as it shows others.
        let rates: &[_] = match works_without_load && style != Style::NoFaults {
            true => &[0.0, 0.0, 0.0, 3.0, 3.0, 30.0, 30.0, 100.0],
            false => &[50.0, 100.0, 200.0, HIGHEST_RATE],
        };
        let rate = Some(dice.pick(rates)).filter(|rate| *rate > 0.0);
        options.rate = options.rate.or(rate.map(Rate::PerSecond));
        options.route = (options.route).or(Some(dice.pick(&[Route::Sticky, Route::Random])));
        let is_light = matches!(options.rate, Some(Rate::PerSecond(..10.0)));
        if is_light && workload.name == register::NAME {
            // A handful of CAS operations might all fail, which would leave the run unknown.
            let mix = options.settings.0.entry(MIX.name.into());
            mix.or_insert(dice.pick(&["1:0:0", "3:1:0"]).into());
        }
        for (setting, values) in self.variations.iter().chain(workload.variations) {
            if dice.chance.random_bool(0.6) {
                let value = options.settings.0.entry(setting.name.into());
                value.or_insert(dice.pick(values).into());
            }
        }

        let tuning = self.cluster.extras.settings.iter();
        let mut tuning = tuning.map(|(name, values)| format!("{name}:{}", dice.pick(values)));
        if let Some(tuning) = Some(tuning.join(",")).filter(|it| !it.is_empty()) {
            options.settings.0.entry(TUNE.name.into()).or_insert(tuning);
        }

        let load = options.rate.is_none().then_some(Step::Load(Load::Off));
        let episodes = self.episodes(style, &options, time, dice);
        let mut case = Case {
            options,
            steps: load.into_iter().chain(episodes).collect(),
            rounds: 1,
        };
        let [enabled, disabled] = [ENABLE, DISABLE].map(|it| named_features(&self.given, &it));
        let share = dice.pick(&[0.2, 0.4, 0.6]);
        let features = Feature::of(workload.name).filter(|feature| {
            enabled.contains(feature)
                || dice.chance.random_bool(share) && !disabled.contains(feature)
        });
        let whole = |feature: Feature| {
            let bases = feature.builds_on().iter().copied();
            bases.filter(|it| !disabled.contains(it)).chain([feature])
        };
        case.set_features(&features.flat_map(whole).collect());
        case
    }

    fn style(&self, works_without_load: bool, dice: &mut Dice) -> Style {
        let can_lag =
            self.cluster.nodes >= 3 && self.kinds.iter().any(|it| LAGGING_KINDS.contains(it));
        let (quiet, lagging) = if works_without_load {
            (0.0, 0.7)
        } else {
            (0.3, 0.3)
        };
        if self.kinds.is_empty() || self.given.faults.is_none() && dice.chance.random_bool(quiet) {
            Style::NoFaults
        } else if can_lag && dice.chance.random_bool(lagging) {
            Style::LaggingNode
        } else {
            Style::OverlappingFaults
        }
    }

    /// The given options, with a number of nodes and an election timeout.
    fn draw_cluster(&self, style: Style, dice: &mut Dice) -> Spec {
        // A small cluster and a short timeout make a run cheap. A lagging node has more ways to be
        // misled among five, and meets the servers' other timers as users would at the usual timeout.
        let (sizes, usual): (&[usize], _) = match style {
            Style::NoFaults => (&[1, 3], 0.0),
            Style::LaggingNode => (&[3, 5, 5, 5], 0.6),
            Style::OverlappingFaults => (&[1, 3, 3, 3, 5], 0.3),
        };
        let has_faults = |nodes| self.kinds.is_empty() || !self.kinds_for(nodes).is_empty();
        let sizes = sizes.iter().copied();
        let sizes = sizes.filter(|nodes| self.sizes.contains(nodes) && has_faults(*nodes));
        let sizes = sizes.collect_vec();
        let mut timeouts = self.election_timeouts.clone();
        timeouts.retain(|time| style == Style::LaggingNode || *time < self.usual_timeout);
        let is_usual = timeouts.is_empty() || dice.chance.random_bool(usual);
        let nodes = match sizes.is_empty() {
            true => self.cluster.nodes,
            false => dice.pick(&sizes),
        };
        let election_timeout = match is_usual {
            true => self.given.election_timeout,
            false => Some(dice.pick(&timeouts)),
        };
        // At the usual rate, the polls take more time than all else that an idle cluster does.
        let poll = election_timeout.unwrap_or(self.usual_timeout).as_millis() / 2;
        let poll = Duration::from_millis(poll as u64).clamp(SHORTEST_POLL, LONGEST_POLL);
        Spec {
            nodes: Some(nodes),
            election_timeout,
            leader_poll: self.given.leader_poll.or(Some(poll)),
            time: None,
            faults: None,
            fail_fast: Some(On),
            cap_tcp_backoff: Some(On),
            ..self.given.clone()
        }
    }

    fn shape(&self, nodes: usize) -> ClusterShape {
        ClusterShape {
            nodes,
            ..self.cluster
        }
    }

    fn kinds_for(&self, nodes: usize) -> Vec<Kind> {
        let allows = |kind: &Kind| {
            fault::family(*kind)
                .allows(*kind, self.shape(nodes))
                .is_ok()
        };
        self.kinds.iter().copied().filter(allows).collect()
    }

    /// A few kinds at a time reach states that all of them together would destroy.
    fn draw_kinds(&self, style: Style, options: &Spec, dice: &mut Dice) -> Vec<Kind> {
        let mut allowed = self.kinds_for(options.nodes());
        if style == Style::LaggingNode {
            let sure = allowed.iter().filter(|kind| LAGGING_KINDS.contains(kind));
            let sure = dice.pick(&sure.copied().collect_vec());
            let share = |kind| match kind {
                FREEZE | POWER_OFF => 0.1,
                _ => f64::from(LAGGING_KINDS.contains(&kind)) * 0.9,
            };
            allowed.retain(|kind| *kind == sure || dice.chance.random_bool(share(*kind)));
            return allowed;
        }
        // By family first, or the many kinds of link fault would crowd out the others.
        let families = allowed.iter().copied();
        let families = families.chunk_by(|kind| fault::family(*kind).kinds()[0]);
        let families = families.into_iter().map(|(_, kinds)| kinds.collect_vec());
        let families = families.collect_vec();
        let count = dice.chance.random_range(1..=4);
        let draw = |_| {
            let family = dice.pick(&families);
            dice.pick(&family)
        };
        let turns = (0..count).filter(|_| !families.is_empty());
        turns.map(draw).unique().collect()
    }

    fn episodes(&self, style: Style, options: &Spec, time: Duration, dice: &mut Dice) -> Vec<Step> {
        let kinds = match style {
            Style::NoFaults => Vec::new(),
            _ => self.draw_kinds(style, options, dice),
        };
        if kinds.is_empty() {
            // Without timeouts to wait for, a run does as much in less time.
            let millis = (time / 3).as_millis().max(1000);
            return vec![Step::Sleep(Duration::from_millis(millis as u64))];
        }
        let unit = options.election_timeout.unwrap_or(self.usual_timeout);
        let own = Dice::new(dice.chance.random(), unit, self.shape(options.nodes()));
        let is_heavy = !matches!(options.rate, None | Some(Rate::PerSecond(..50.0)));
        let mut generator = EpisodeGenerator::new(own, kinds, is_heavy);
        let shortest = match style {
            // It seldom starts a process.
            Style::LaggingNode if !is_heavy => SHORTEST_EPISODE / 2,
            _ => SHORTEST_EPISODE,
        };
        // A heavy load costs more than a start does, so more and shorter runs try more for the same time.
        let time = if is_heavy { time * 3 / 5 } else { time };
        let episode = (unit * EPISODE_UNITS).max(shortest);
        let count = (time.as_millis() / episode.as_millis()).clamp(1, MOST_EPISODES);
        let episodes = std::iter::repeat_with(|| match style {
            Style::LaggingNode => generator.lagging_node(),
            _ => generator.overlapping_faults(),
        });
        // A draw may leave out every fault that it was given.
        let episodes = episodes.filter(|steps| steps.iter().any(|step| step.begins().is_some()));
        // A heavy load is there to build up state, which it cannot do while the cluster is down.
        let calm = Vec::from_iter(is_heavy.then_some(Step::Sleep(CALM)));
        let episodes = episodes.map(|steps| [&calm[..], &steps].concat());
        let episodes = episodes.take(count as usize).collect_vec();
        episodes.join(&INTERMISSION)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::campaign::hunt::case::SIZES;
    use crate::fault::parse_plan;
    use crate::plan::{End, Ending, Plan};
    use crate::run::{Test, set_option};
    use crate::store::hunt::Symptom;
    use crate::system::SYSTEMS;
    use crate::workload::{self, WORKLOADS};

    const TIME: Duration = Duration::from_secs(6);

    fn space(given: Spec, knows_leader: bool) -> Space {
        let cluster = ClusterShape {
            knows_leader,
            ..ClusterShape::any(given.nodes())
        };
        let allows = |kind: &Kind| fault::family(*kind).allows(*kind, cluster).is_ok();
        let mut workloads = WORKLOADS.to_vec();
        workloads.retain(|it| workload::choose(Some(it.name), &given.workload_config()).is_ok());
        Space {
            cluster,
            sizes: given.nodes.map_or(SIZES.to_vec(), |nodes| vec![nodes]),
            workloads,
            has_app: false,
            kinds: fault::kinds().filter(allows).collect(),
            election_timeouts: vec![Duration::from_millis(500)],
            usual_timeout: Duration::from_secs(1),
            variations: SYSTEMS[0].variations.to_vec(),
            given,
        }
    }

    fn left_in_force(plan: &Plan) -> Vec<Kind> {
        let mut in_force = Vec::new();
        for line in &plan.lines {
            match &line.step {
                Step::Fault(fault) if fault.kind.ended_by.is_some() => in_force.push(fault.kind),
                Step::End(end) if *end == End::all(Ending::Heal) => {
                    in_force.retain(|kind| !end.ends(*kind))
                }
                Step::End(end) => in_force.retain(|kind| End::of(*kind).as_ref() != Some(end)),
                _ => {}
            }
        }
        in_force
    }

    #[test]
    fn everything_is_drawn_and_each_run_is_valid_reads_back_and_ends_healed() {
        let mut seen = BTreeSet::new();
        for seed in 0..500 {
            let given = Spec {
                nodes: (seed % 2 == 0).then_some(1 + seed as usize % 7),
                ..Spec::default()
            };
            let knows_leader = seed % 3 > 0;
            let case = space(given, knows_leader).draw(seed, TIME, &[]);
            let (plan, text) = (case.plan(), case.repeated(1 + seed as usize % 2).text());
            let fail = |error| panic!("seed {seed}: {error:#}\n{text}");

            assert_eq!(parse_plan(&plan.to_string()).unwrap(), plan, "seed {seed}");
            assert_eq!(left_in_force(&plan), [], "seed {seed}:\n{plan}");
            plan.validate(case.options.nodes(), knows_leader, &|_| Ok(()))
                .unwrap_or_else(fail);
            let file = parse_plan(&text).and_then(|it| Test::with_plan(&Spec::default(), Some(it)));
            let options = file.map(|test| test.spec).map_err(fail).unwrap();
            let fail_fast = Some(On);
            assert_eq!(
                Spec {
                    fail_fast,
                    ..options
                },
                case.options,
                "seed {seed}"
            );
            seen.extend(case.ingredients());
            seen.insert(case.workload().into());
            seen.extend(case.options.settings.0.into_keys());
        }
        let all = space(Spec::default(), true);
        let variations = WORKLOADS.iter().flat_map(|it| it.variations);
        let variations = variations.chain(&all.variations).map(|it| it.0.name);
        let names = (all.kinds.iter().map(|kind| kind.name))
            .chain(WORKLOADS.iter().map(|workload| workload.name))
            .chain(variations)
            .map(String::from)
            .chain(Feature::of("watch").map(|feature| feature.to_string()));
        let missing = names.filter(|name| !seen.contains(name)).collect_vec();
        assert_eq!(missing, [""; 0]);
    }

    #[test]
    fn an_option_that_is_given_holds_in_every_run() {
        let mut given = Spec::default();
        for (name, value) in [
            ("nodes", "4"),
            ("rate", "7"),
            ("keys", "5"),
            ("snapshot-count", "9"),
        ] {
            set_option(&mut given, name, value).unwrap();
        }
        let plain = given.clone();
        set_option(&mut given, "enable", "deletes").unwrap();
        set_option(&mut given, "disable", "nesting,progress").unwrap();
        let space = space(given, true);
        for seed in 0..50 {
            let case = space.draw(seed, TIME, &[]);
            let (options, features) = (case.options.options(), case.features());
            assert!(plain.options().iter().all(|it| options.contains(it)));
            assert!(features.contains(&Feature::Deletes));
            assert!(!features.contains(&Feature::Nesting));
        }
    }

    #[test]
    fn a_run_lacks_something_of_each_finding_and_may_have_the_rest() {
        let signature = |workload: &str, needs: &[&str]| Signature {
            workload: workload.into(),
            symptom: Symptom {
                kind: "some-rule".into(),
                fatal_line: None,
            },
            needs: Some(needs.iter().copied().map(String::from).collect()),
            may_need_less: false,
        };
        let found = [
            signature("lock", &[]),
            signature("kv", &["deletes", "compaction"]),
        ];
        let space = space(Spec::default(), true);
        let counts = |found: &[&Signature]| {
            let cases = (0..150).map(|seed| space.draw(seed, TIME, found));
            let class = |case: Case| {
                let [a, b] = [Feature::Deletes, Feature::Compaction];
                let has = |feature| case.features().contains(&feature);
                (case.workload() == "lock", has(a), has(b))
            };
            cases.map(class).unique().count()
        };
        assert_eq!((counts(&[]), counts(&found.each_ref())), (5, 3));
    }
}
