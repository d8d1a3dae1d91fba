//! What a cluster and its application add to the results, as the run ends.

use anyhow::Result;

use super::executor::StepExecutor;
use crate::store::{Ending, Manifest, NO_WORKLOAD};

impl StepExecutor {
    /// Stops the application, if there is one, and runs its `final` and `check` commands.
    pub(super) async fn finish_app(&mut self, ending: &mut Ending) -> Result<()> {
        let (spawner, database) = (self.lab.spawner(), self.database()?);
        let (Some(application), Some(file)) = (&database.application, &database.file) else {
            return Ok(());
        };
        application.stop(&mut database.cluster).await;
        if application.mistake.borrow().is_none()
            && let Err(error) = application.run_final(&spawner).await
        {
            ending
                .doubts
                .push(format!("{}: {error:#}", file.place("app.final")));
        }
        ending.application_finished = true;
        match application.run_check(&spawner).await {
            Ok(check) => ending.checks.extend(check),
            Err(error) => ending
                .doubts
                .push(format!("{}: {error:#}", file.place("app.check"))),
        }
        Ok(())
    }

    /// A doubt for each kind of operation that the application tried and never saw succeed.
    pub(super) fn doubts_of_app(&self) -> Vec<String> {
        let application = self.database.iter().flat_map(|it| &it.application);
        application.flat_map(|it| it.tally.doubts()).collect()
    }

    /// Adds what only the running cluster could tell.
    pub(super) fn amend(&self, manifest: &mut Manifest, ending: &mut Ending) {
        let Some(database) = &self.database else {
            return;
        };
        if let Some(version) = database.version.get() {
            manifest.binary.version = Some(version.clone());
        }
        // Such a history could show a violation where there was none.
        if let Some(mistake) = database
            .application
            .as_ref()
            .and_then(|app| app.mistake.take())
        {
            manifest.workload = Some(NO_WORKLOAD.into());
            ending.doubts.push(mistake);
        }
    }
}
