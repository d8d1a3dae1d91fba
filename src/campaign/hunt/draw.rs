//! From a seed to one run's options and plan. What the user gave stays as given.

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::RngExt;
use strum::VariantArray;

use super::episodes::{Author, INTERMISSION};
use crate::nemesis::{Cast, Dice, FaultKind, Load, Plan, Step};
use crate::run::{Options, Route, Settings, Subject};
use crate::system::Tuning;
use crate::workload::{Mix, Rate};

/// About how many election timeouts an episode and its recovery take.
const EPISODE_UNITS: u32 = 4;
const MOST_EPISODES: u128 = 40;

/// All the runs that a hunt could draw.
pub(super) struct Space {
    given: Options,
    cast: Cast,
    kinds: Vec<FaultKind>,
    /// With `None` for the servers' own, and repeats for weight.
    election_timeouts: Vec<Option<Duration>>,
    usual_timeout: Duration,
}

/// One run, ready to start.
pub(super) struct Draw {
    pub(super) options: Options,
    pub(super) plan: Plan,
    pub(super) load: String,
}

impl Space {
    pub(super) fn new(given: &Options, settings: &Settings, subject: &Subject) -> Result<Space> {
        ensure!(
            given.plan.is_none(),
            "a hunt draws its own plans: leave out --plan, or use `netsplit run`"
        );
        let mut kinds = given
            .faults
            .as_ref()
            .map_or(FaultKind::VARIANTS.to_vec(), |kinds| kinds.0.clone());
        kinds.retain(|kind| settings.nodes > 1 || !kind.is_on_links());
        ensure!(!kinds.is_empty(), "a hunt needs some kind of fault");

        let (cluster, usual_timeout) = (&given.cluster, subject.election_timeout);
        let mut election_timeouts = vec![cluster.election_timeout; 5];
        if cluster.election_timeout.is_none() && cluster.raft_multiplier.is_none() {
            let accepts = |timeout: &Option<Duration>| {
                let tuning = Tuning {
                    election_timeout: *timeout,
                    ..subject.tuning.clone()
                };
                subject
                    .system
                    .election_timeout(&tuning, settings.nodes)
                    .is_ok()
            };
            election_timeouts.extend(
                [usual_timeout / 5, usual_timeout / 2, usual_timeout * 2]
                    .map(Some)
                    .into_iter()
                    .filter(accepts),
            );
        }
        let cast = Cast {
            nodes: settings.nodes,
            knows_leader: subject.system.knows_leader(),
        };
        Ok(Space {
            given: given.clone(),
            cast,
            kinds,
            election_timeouts,
            usual_timeout,
        })
    }

    /// The run of this seed, with as many of its episodes as fit in `time`, and at least one.
    pub(super) fn draw(&self, seed: u64, time: Duration) -> Draw {
        let mut options = Options {
            time: None,
            faults: None,
            fail_fast: true,
            ..self.given.clone()
        };
        let mut dice = Dice::new(seed, self.usual_timeout, self.cast);
        options.cluster.seed = Some(seed);
        options.cluster.election_timeout = dice.pick(&self.election_timeouts);
        let unit = options
            .cluster
            .election_timeout
            .unwrap_or(self.usual_timeout);

        // Load hides some bugs as surely as it shows others.
        let rate = self.given.rate.or(dice
            .pick(&[
                None,
                None,
                None,
                Some(3.0),
                Some(3.0),
                Some(30.0),
                Some(30.0),
                Some(300.0),
            ])
            .map(Rate::PerSecond));
        let is_light = matches!(rate, Some(Rate::PerSecond(..10.0)));
        // A handful of CAS operations might all fail, which would leave the run unknown.
        let mixes: &[_] = if is_light {
            &[[1, 0, 0], [3, 1, 0]]
        } else {
            &[[1, 1, 1], [8, 1, 1], [1, 3, 3], [1, 1, 0]]
        };
        options.rate = rate;
        options.mix = self.given.mix.or(Some(Mix(dice.pick(mixes))));
        options.route = self
            .given
            .route
            .or(Some(dice.pick(&[Route::Sticky, Route::Random])));

        let is_siege = self.can_besiege() && dice.chance.random_bool(0.6);
        let mut kinds = self.kinds.clone();
        if !is_siege {
            // A few kinds at a time reach states that all of them together would trample.
            let sure = dice.pick(&kinds);
            kinds.retain(|kind| *kind == sure || dice.chance.random_bool(0.3));
        }
        let mut author = Author::new(
            Dice::new(dice.chance.random(), unit, self.cast),
            self.cast,
            kinds,
        );
        let mut steps: Vec<_> = rate
            .is_none()
            .then_some(Step::Load(Load::Off))
            .into_iter()
            .collect();
        for episode in
            0..(time.as_millis() / (unit * EPISODE_UNITS).as_millis()).clamp(1, MOST_EPISODES)
        {
            steps.extend((episode > 0).then_some(INTERMISSION));
            // A draw may leave out every fault that the user allowed.
            let mut episodes = std::iter::repeat_with(|| {
                if is_siege {
                    author.siege()
                } else {
                    author.storm()
                }
            });
            steps.extend(
                episodes
                    .find(|steps| steps.iter().any(|step| step.begins().is_some()))
                    .into_iter()
                    .flatten(),
            );
        }
        Draw {
            options,
            plan: steps.into_iter().collect(),
            load: rate.map_or("off".into(), |rate| rate.to_string()),
        }
    }

    fn can_besiege(&self) -> bool {
        use FaultKind::{Cut, Hold, Kill, Partition, Pause};
        self.cast.nodes >= 3
            && [Hold, Pause, Kill, Partition, Cut]
                .iter()
                .any(|kind| self.kinds.contains(kind))
    }
}
