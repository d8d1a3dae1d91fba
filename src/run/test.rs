//! A specification made ready to run: its plan read, its defaults in, and its mistakes refused.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use nix::sys::resource::{Resource, getrlimit};

use super::options::merge;
use crate::fault::{self, ClusterShape, link, member, parse_kinds, parse_plan, random_schedule};
use crate::lab::{self, Lab, NodeId};
use crate::plan::{BUILT_IN, Kind, Plan, Rate, Request, Step, Words};
use crate::store::{Pace, Route, Spec, read_limited, read_text};
use crate::system::{self, App, Extras, Installed, Padding, SYSTEMS, System};
use crate::workload::{self, Operation, Tier, Workload};

/// Marks an error as the user's to fix, rather than a failure of the tool or the machine.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct BadInput(pub anyhow::Error);

impl BadInput {
    /// The exit code of a command that ends with this error.
    pub const EXIT_CODE: u8 = 254;
}

/// What is known of a run before its server program is looked at.
#[derive(Clone)]
pub struct Test {
    /// The options as they were given.
    pub given: Spec,
    /// The same, with the plan's settings beneath them, and with a seed.
    pub spec: Spec,
    /// The seed of every choice.
    pub seed: u64,
    /// The written plan, if there is one.
    pub plan: Option<Plan>,
    /// The kinds of fault that `--faults` names, if it was given.
    pub kinds: Option<Vec<Kind>>,
    /// The workload.
    pub workload: &'static workload::Definition,
    /// What its system file gives plans to name.
    pub extras: &'static Extras,
}

/// The database under test.
#[derive(Clone)]
pub struct Subject {
    /// Its program.
    pub installed: Rc<Installed>,
    /// The system as this run sets it up.
    pub system: Rc<dyn System>,
    /// The tier at which the clients read.
    pub tier: Tier,
    /// The user's application, which then takes the place of the workload.
    pub app: Option<App>,
}

/// The steps of a run, and when it ends.
pub(super) struct Schedule {
    pub(super) plan: Plan,
    /// A random schedule ends at this time; a written plan lasts at least this long.
    pub(super) time: Duration,
    /// The kinds that a random schedule must get to apply.
    pub(super) drawn: Option<Vec<Kind>>,
}

impl Test {
    /// Reads the plan that the options name, and refuses what cannot work.
    pub fn new(given: &Spec) -> Result<Test> {
        Test::with_plan(given, given.plan.as_deref().map(read_plan).transpose()?)
    }

    /// The same with a plan that has been read or drawn already.
    pub fn with_plan(given: &Spec, plan: Option<Plan>) -> Result<Test> {
        let plan_lines = plan.as_ref().map_or(&[][..], |plan| &plan.settings);
        let mut spec = merge(given, plan_lines).with_context(|| plan_name(given))?;
        ensure!(
            spec.pace != Some(Pace::Fixed) || spec.rate() != Rate::Max,
            "--pace fixed needs a number for --rate"
        );
        // Short enough to type, and to survive JSON readers that only have doubles.
        let seed = *spec
            .seed
            .get_or_insert_with(|| rand::random::<u32>().into());
        let file = spec
            .system
            .as_deref()
            .map(system::read_file)
            .transpose()?
            .flatten();
        if let Some(first) = file.as_ref().and_then(|file| file.usual_workload()) {
            spec.workload.get_or_insert(first.into());
        }
        let extras = match file {
            // Leaked, so that a cluster's shape stays a small value to copy.
            Some(file) => Box::leak(Box::new(file.extras(spec.nodes())?)),
            None => Extras::NONE,
        };
        let test = Test {
            extras,
            given: given.clone(),
            seed,
            plan,
            kinds: spec.faults.as_deref().map(parse_kinds).transpose()?,
            workload: workload::choose(spec.workload.as_deref(), &spec.workload_config())?,
            spec,
        };
        test.validate(ClusterShape {
            extras,
            ..ClusterShape::any(test.spec.nodes())
        })?;
        Ok(test)
    }

    /// The lab that it needs.
    pub fn lab(&self) -> lab::Config {
        lab::Config {
            nodes: self.spec.nodes() + self.extras.hosts.beside.len(),
            seed: self.seed,
            shaper: self.spec.shaper.unwrap_or_default(),
            data_dir: self.spec.data_dir.clone(),
        }
    }

    /// What decides which faults its cluster, or a lab without one, can be given.
    pub fn shape(&self, system: Option<&dyn System>) -> ClusterShape {
        let nodes = self.spec.nodes();
        match system {
            Some(system) => ClusterShape {
                extras: self.extras,
                ..ClusterShape::of(system, nodes)
            },
            None => ClusterShape {
                nodes,
                knows_leader: false,
                changes_members: false,
                has_upgrade: false,
                extras: self.extras,
            },
        }
    }

    /// The built-in system or the system file.
    pub fn system_name(&self) -> &str {
        self.spec.system.as_deref().unwrap_or(SYSTEMS[0].name)
    }

    /// Finds the server program, and refuses what it cannot do.
    pub async fn subject(&self, lab: &Lab) -> Result<Subject> {
        let (name, spawner) = (self.system_name(), lab.spawner());
        let mut installed = system::find(name, self.spec.bin.as_deref(), &spawner).await?;
        if let Some(bin) = &self.spec.upgrade_bin {
            installed.find_upgrade(name, bin, &spawner).await?;
        }
        self.configure(Rc::new(installed))
    }

    /// Sets up a program that has been found already, and refuses what it cannot do.
    pub fn configure(&self, installed: Rc<Installed>) -> Result<Subject> {
        let config = system::Config {
            folders: (0..self.spec.nodes())
                .map(NodeId::new)
                .map(lab::node_dir)
                .collect(),
            election_timeout: self.spec.election_timeout,
            settings: self.spec.settings.clone(),
            flags: self.spec.server_flags.clone(),
            upgrade: installed.upgrade.clone(),
            changes_members: self.named_kinds().contains(&member::MEMBER),
        };
        let system = installed.configure(&config)?;
        let facts = system.facts();
        let app = installed
            .file
            .as_ref()
            .map(|file| file.app(&installed.program, &config, facts.election_timeout));
        let app = app.transpose()?.flatten();
        ensure!(
            app.is_none() || self.given.workload.is_none(),
            "the system file's application takes the place of --workload"
        );
        ensure!(
            facts.workloads.contains(&self.workload.name),
            "{installed} does not serve the {} workload; it serves {}",
            self.workload.name,
            facts.workloads.join(", ")
        );
        if self.spec.value_size.is_some() {
            Padding::allows(self.workload.name, facts.port.is_none())?;
        }
        self.validate(self.shape(Some(&*system)))?;
        Ok(Subject {
            tier: facts.tier(self.spec.reads, &installed)?,
            installed,
            system,
            app,
        })
    }

    /// Which requests the random load leaves out. A plan may have no such load, and says nothing.
    pub fn omissions(&self) -> Option<String> {
        let workload = self.build_workload().ok().filter(|_| self.plan.is_none());
        workload?.omissions()
    }

    /// Gives the lab what the faults of its plan and of `--faults` need.
    pub fn prepare(&self, lab: &mut Lab, subject: &Subject) -> Result<()> {
        fault::prepare(&self.named_kinds(), lab, &*subject.system)
    }

    /// The kinds of fault that its plan or `--faults` names.
    pub(super) fn named_kinds(&self) -> Vec<Kind> {
        let lines = self.plan.iter().flat_map(|plan| &plan.lines);
        let planned = lines.filter_map(|line| line.step.begins());
        planned
            .chain(self.kinds.iter().flatten().copied())
            .unique()
            .collect()
    }

    /// A workload that has made no operation yet.
    pub(super) fn build_workload(&self) -> Result<Rc<dyn Workload>> {
        (self.workload.build)(&self.spec.workload_config())
    }

    /// Refuses a fault or a step that such a cluster cannot have.
    pub fn validate(&self, cluster: ClusterShape) -> Result<()> {
        let allows = |kind: Kind| fault::family(kind).allows(kind, cluster);
        self.kinds.iter().flatten().copied().try_for_each(allows)?;
        let workload = self.build_workload()?;
        let validate_step = |step: &Step| match step {
            Step::Request(request) => operation(self.workload, &*workload, request).map(drop),
            _ => fault::allows(step, cluster),
        };
        let validate = |plan: &Plan| {
            plan.validate_among(
                cluster.nodes,
                &cluster.extras.hosts,
                cluster.knows_leader,
                &validate_step,
            )
        };
        self.plan
            .iter()
            .try_for_each(validate)
            .with_context(|| plan_name(&self.spec))
    }

    /// Clients without sockets would only fail, and leave a run that tested little.
    pub(super) fn check_descriptor_limit(&self, system: &dyn System) -> Result<()> {
        let (spec, facts) = (&self.spec, system.facts());
        let roams = spec.route.unwrap_or_default() != Route::Sticky || facts.redirects;
        // An adapter takes three pipes and a handle on its process.
        let per_node = if facts.port.is_none() { 4 } else { 1 };
        let sockets = per_node * if roams { spec.nodes() } else { 1 };
        let timers = if spec.pace == Some(Pace::Fixed) { 2 } else { 0 };
        let needed = spec.clients() * (sockets + timers) + (8 + per_node) * spec.nodes() + 64;
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        ensure!(
            limit >= needed as u64,
            "this run needs {needed} open files and may have {limit}: raise `ulimit -n`"
        );
        Ok(())
    }

    pub(super) fn schedule(&self, system: &dyn System) -> Schedule {
        if let Some(plan) = &self.plan {
            return Schedule {
                plan: plan.clone(),
                time: self.spec.time.unwrap_or_default(),
                drawn: None,
            };
        }
        let cluster = self.shape(Some(system));
        let usual = || {
            (cluster.nodes > 1)
                .then_some(link::PARTITION)
                .into_iter()
                .chain(cluster.has_upgrade.then_some(member::UPGRADE))
                .collect()
        };
        let kinds = self.kinds.clone().unwrap_or_else(usual);
        let time = self.spec.time.unwrap_or(Duration::from_secs(20));
        Schedule {
            plan: random_schedule(
                &kinds,
                time,
                system.facts().election_timeout,
                cluster,
                self.seed,
            ),
            time,
            drawn: Some(kinds),
        }
    }
}

/// The operation that a plan's request stands for.
pub(super) fn operation(
    definition: &workload::Definition,
    workload: &dyn Workload,
    request: &Request,
) -> Result<Operation> {
    let (verb, mut words) = (request.verb, Words(request.arguments.clone()));
    if !definition.verbs.contains(&verb) {
        let mut others = workload::WORKLOADS.iter();
        let other = others.find(|other| other.verbs.contains(&verb));
        let advice = other.map(|other| {
            format!(
                ". For `{verb}`, give --workload {0}, or write `set workload {0}` in the plan",
                other.name
            )
        });
        bail!(
            "the {} workload has no `{verb}`; it has {}{}",
            definition.name,
            definition.verbs.join(", "),
            advice.unwrap_or_default()
        );
    }
    let operation = workload.request(verb, &mut words)?;
    words.finish(verb).map(|()| operation)
}

/// A built-in name wins over a file of that name, which `./NAME` still reaches.
pub fn read_plan(name: &Path) -> Result<Plan> {
    let text = match BUILT_IN
        .iter()
        .find(|(built_in, _)| name.as_os_str() == *built_in)
    {
        Some((_, text)) => (*text).to_owned(),
        None if name.as_os_str() == "-" => {
            read_limited(std::io::stdin()).context("cannot read the plan from standard input")?
        }
        None => {
            let names = BUILT_IN.iter().map(|(name, _)| name).join(", ");
            ensure!(
                name.exists(),
                "there is no plan {}: give a file, or one of {names}",
                name.display()
            );
            read_text(name)?
        }
    };
    parse_plan(&text).with_context(|| format!("the plan {}", name.display()))
}

fn plan_name(spec: &Spec) -> String {
    format!(
        "the plan {}",
        spec.plan.as_deref().unwrap_or(Path::new("")).display()
    )
}
