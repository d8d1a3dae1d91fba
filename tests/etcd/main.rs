//! etcd's key-value API and its watches: the checks, and real servers.

mod known_bugs;
mod leases;
mod plans;
mod simulated;
mod simulator;
#[path = "../support/mod.rs"]
mod support;
mod workloads;
mod written;

/// The option that chooses this release of etcd.
fn etcd(version: &str) -> String {
    format!("--bin '{}'", support::database(&format!("etcd-{version}")))
}
