//! What a hunt may vary, given the user's options, the program and this machine.

use std::time::Duration;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::case::SIZES;
use crate::fault::ClusterShape;
use crate::history::counted;
use crate::plan::{Kind, Variation};
use crate::run::{Subject, Test};
use crate::store::Spec;
use crate::system;
use crate::workload::{Definition, Tier, WORKLOADS};

/// All the runs that a hunt could draw.
pub(super) struct Space {
    /// The options that hold for every run.
    pub(super) given: Spec,
    /// The largest cluster.
    pub(super) cluster: ClusterShape,
    pub(super) sizes: Vec<usize>,
    pub(super) workloads: Vec<&'static Definition>,
    /// Whether the user's application takes the place of the workload.
    pub(super) has_app: bool,
    pub(super) kinds: Vec<Kind>,
    /// Those other than the servers' own.
    pub(super) election_timeouts: Vec<Duration>,
    pub(super) usual_timeout: Duration,
    /// The system's settings that this program has.
    pub(super) variations: Vec<Variation>,
}

impl Space {
    /// `kinds` are the kinds of fault that this machine allows.
    pub(super) fn new(test: &Test, subject: &Subject, kinds: Vec<Kind>) -> Result<Space> {
        let mut given = test.given.clone();
        ensure!(
            given.plan.is_none(),
            "a hunt draws its own plans: leave out --plan, or use `netsplit run`"
        );
        ensure!(
            !kinds.is_empty() || test.kinds.as_ref().is_some_and(Vec::is_empty),
            "none of those faults can be used here"
        );
        let built_in = system::built_in(test.system_name());
        // A system file may be written for the usual number of nodes.
        given.nodes = given.nodes.or(built_in.is_none().then(|| given.nodes()));
        let accepts = |change: &dyn Fn(&mut Spec)| {
            let mut options = given.clone();
            change(&mut options);
            let test = Test::new(&options);
            test.and_then(|test| test.configure(subject.installed.clone()))
                .is_ok()
        };

        let mut workloads = WORKLOADS.to_vec();
        workloads.retain(|workload| match &given.workload {
            Some(name) => name == workload.name,
            None => accepts(&|it| it.workload = Some(workload.name.into())),
        });
        // Weak reads ask for a stale read, and the register's check is the one that shows it.
        if subject.tier != Tier::Linearizable || subject.app.is_some() {
            workloads = vec![test.workload];
        }
        let mut sizes = given.nodes.map_or(SIZES.to_vec(), |nodes| vec![nodes]);
        sizes.retain(|nodes| accepts(&|it| it.nodes = Some(*nodes)));
        let usual_timeout = subject.system.facts().election_timeout;
        let mut election_timeouts = vec![usual_timeout / 5, usual_timeout / 2, usual_timeout * 2];
        election_timeouts.retain(|time| {
            given.election_timeout.is_none() && accepts(&|it| it.election_timeout = Some(*time))
        });
        let mut variations = built_in.map_or(Vec::new(), |system| system.variations.to_vec());
        variations.retain(|(setting, values)| {
            accepts(&|it| drop(it.settings.0.insert(setting.name.into(), values[0].into())))
        });
        Ok(Space {
            cluster: test.shape(Some(&*subject.system)),
            given,
            sizes,
            has_app: subject.app.is_some(),
            workloads,
            kinds,
            election_timeouts,
            usual_timeout,
            variations,
        })
    }

    /// Its sizes and workloads, in words.
    pub(super) fn describe(&self) -> String {
        let nodes = match self.sizes[..] {
            [nodes] => counted(nodes as u64, "node"),
            _ => format!("{} nodes", self.sizes.iter().join("/")),
        };
        match (&self.workloads[..], &self.given.workload) {
            ([_], None) => nodes,
            ([workload], _) => format!("{nodes}, {} workload", workload.name),
            (workloads, _) => format!("{nodes}, {} workloads", workloads.len()),
        }
    }
}
