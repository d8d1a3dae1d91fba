//! What `netsplit do status` prints.

use std::fmt::Display;

use itertools::Itertools;

use super::executor::StepExecutor;

impl StepExecutor {
    /// The leader, the members, the faults in force and any that are armed, each on a line.
    pub fn status(&mut self) -> String {
        let mut lines = Vec::new();
        if let Some(database) = &self.database {
            let leader = database.leaders.as_ref().map(|leaders| leaders.claimant());
            let leader = leader.map_or("unknown".into(), |it| listed(it.as_slice(), ""));
            lines.push(format!("leader: {leader}"));
            let members = database.cluster.members();
            lines.push(format!("members: {}", listed(&members, ",")));
        }
        lines.push(format!("faults: {}", listed(&self.faults().active, "; ")));
        let armed = self.injectors.armed();
        if !armed.is_empty() {
            lines.push(format!("armed: {}", listed(&armed, "; ")));
        }
        lines.join("\n")
    }
}

fn listed(items: &[impl Display], separator: &str) -> String {
    match items {
        [] => "none".into(),
        _ => items.iter().join(separator),
    }
}
