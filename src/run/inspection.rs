//! Trying every part of a system file on one cluster, without faults.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::executor::StepExecutor;
use super::startup::next_exit;
use super::test::{BadInput, Test};
use crate::fault::parse_step;
use crate::lab::{self, Isolation, Lab, NodeId};
use crate::plan::Load;
use crate::store::{Ending, Folder};
use crate::system::{Connection, SystemFile};
use crate::workload;

/// How long an application without history lines runs before its check.
const APP_TIME: Duration = Duration::from_secs(1);

/// Tells of each part that works, and fails at the first that does not, with its line.
pub async fn inspect(isolation: &Isolation, test: &Test, tell: &dyn Fn(String)) -> Result<()> {
    let lab = Lab::new(isolation, test.lab()).await?;
    let subject = test.subject(&lab).await.map_err(BadInput)?;
    let file = subject.installed.file.clone();
    let file = file.ok_or_else(|| {
        BadInput(anyhow!(
            "{} is built in, and no system file",
            test.system_name()
        ))
    })?;
    let folder = Folder::create(Some(&lab::scratch_dir().join("logs")), "")?;
    let mut executor = StepExecutor::new(lab, test, Some(subject), &folder)?;
    executor.start(Load::Off).await.map_err(BadInput)?;

    let exits = executor.exits();
    let mut inspection = Inspection {
        executor,
        test,
        file: file.clone(),
        tell,
    };
    let outcome = tokio::select! {
        outcome = inspection.run() => outcome,
        exit = next_exit(&exits) => {
            let section = match &exit.process {
                Some(_) if exit.node.index() >= test.spec.nodes() => "app.command".into(),
                Some(name) => format!("processes.{name}"),
                None => "node".into(),
            };
            Err(anyhow!("{}: {} died ({}){}", file.place(&section), exit.node, exit.status, exit.quote()))
        }
    };
    Ok(outcome.map_err(BadInput)?)
}

struct Inspection<'a> {
    executor: StepExecutor,
    test: &'a Test,
    file: Rc<SystemFile>,
    tell: &'a dyn Fn(String),
}

impl Inspection<'_> {
    async fn run(&mut self) -> Result<()> {
        let (database, tell) = (self.executor.database()?, self.tell);
        tell(format!(
            "{} start and serve",
            database.nodes.iter().join(", ")
        ));
        if let Some(leader) = database.view().leader {
            tell(format!("they agree that {leader} leads"));
        }
        if let Some(version) = database.version.get() {
            tell(format!("the version is {version}"));
        }
        let (last, facts) = (
            database.nodes.len(),
            database.cluster.system().facts().clone(),
        );
        if self.file.describes_database() {
            for name in facts.workloads {
                self.workload(name)
                    .await
                    .with_context(|| self.file.place("client"))?;
            }
        }
        for name in &self.test.extras.steps {
            self.steps(&format!("steps.{name}"), &[&format!("step {name} n1")])
                .await?;
        }
        if facts.changes_members && self.file.describes_database() {
            self.steps("members", &[&format!("member remove n{last}"), "rejoin"])
                .await?;
        }
        self.application().await
    }

    /// Makes a change, and reads it back, at each tier.
    async fn workload(&mut self, name: &str) -> Result<()> {
        let database = self.executor.database()?;
        let test = Test {
            workload: workload::find(name)?,
            ..self.test.clone()
        };
        let (system, first) = (database.cluster.system().clone(), [NodeId::new(0)]);
        for &tier in &system.facts().tiers {
            let connection = Connection {
                tier,
                ..database.observer.clone()
            };
            let clients = vec![system.client(connection)];
            let mut readiness = database.readiness.fork(clients, test.build_workload()?);
            if timeout(database.recovery_limit, readiness.settle(&first, None))
                .await
                .is_err()
            {
                let (node, how) = readiness.straggler(None);
                bail!(
                    "in the {name} workload with {tier} reads, {node} {how}{}",
                    database.quote_logs(node)
                );
            }
        }
        (self.tell)(format!("the {name} workload's change is read back"));
        Ok(())
    }

    async fn steps(&mut self, section: &str, steps: &[&str]) -> Result<()> {
        for text in steps.iter().chain(&["wait recovery"]) {
            let step = self.executor.resolve(&parse_step(text)?)?;
            let done = self
                .executor
                .perform(&step, &CancellationToken::new())
                .await;
            done.with_context(|| self.file.place(section))?;
        }
        (self.tell)(format!(
            "the cluster serves after `{}`",
            steps.join("` and `")
        ));
        Ok(())
    }

    async fn application(&mut self) -> Result<()> {
        let database = self.executor.database()?;
        let Some(application) = database.application.clone() else {
            return Ok(());
        };
        if application.app.model.is_some() {
            let speaks = async {
                while application.completions.get() == 0 && application.mistake.borrow().is_none() {
                    sleep(Duration::from_millis(10)).await;
                }
            };
            ensure!(
                timeout(database.recovery_limit, speaks).await.is_ok(),
                "{}: it completed no operation{}",
                self.file.place("app.command"),
                database.cluster.quote_logs(application.hosts()[0])
            );
        } else {
            sleep(APP_TIME).await;
        }
        let mut ending = Ending::default();
        self.executor.finish_app(&mut ending).await?;
        if let Some(mistake) = application.mistake.take() {
            bail!("{}: {mistake}", self.file.place("app.command"));
        }
        if let Some(doubt) = ending.doubts.first() {
            bail!("{doubt}");
        }
        if let Some(check) = ending.checks.iter().find(|check| !check.passed()) {
            bail!(
                "{}: without any fault, {check}",
                self.file.place("app.check")
            );
        }
        (self.tell)("the application runs".into());
        Ok(())
    }
}
