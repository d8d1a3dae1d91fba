//! The list of workloads.

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::definition::{Config, Definition};

/// Every workload. The first is the default.
pub const WORKLOADS: &[&Definition] = &[
    &super::register::DEFINITION,
    &super::set::DEFINITION,
    &super::kv::DEFINITION,
    &super::watch::DEFINITION,
    &super::lease::DEFINITION,
    &super::lock::DEFINITION,
    &super::append::DEFINITION,
];

/// The workload of this name.
pub fn find(name: &str) -> Result<&'static Definition> {
    let found = WORKLOADS
        .iter()
        .find(|workload| workload.name.eq_ignore_ascii_case(name));
    found.copied().with_context(|| {
        let names = WORKLOADS.iter().map(|workload| workload.name).join(", ");
        format!("{name:?} is not a workload: give one of {names}")
    })
}

/// The workload that was named, or else the first that accepts all the settings that were given.
pub fn choose(name: Option<&str>, config: &Config<'_>) -> Result<&'static Definition> {
    let foreign = |workload: &Definition| {
        let mut given = WORKLOADS
            .iter()
            .flat_map(|other| other.settings)
            .filter(|setting| config.settings.has(setting));
        given.find(|setting| workload.settings.iter().all(|own| own.name != setting.name))
    };
    let workload = match name {
        Some(name) => find(name)?,
        None => (WORKLOADS.iter().filter(|it| foreign(it).is_none()))
            .find_or_first(|it| (it.build)(config).is_ok())
            .unwrap_or(&WORKLOADS[0]),
    };
    if let Some(setting) = foreign(workload) {
        bail!(
            "the {} workload has no use for --{}",
            workload.name,
            setting.name
        );
    }
    Ok(workload)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Settings;

    #[test]
    fn a_feature_selects_the_first_workload_that_has_it() {
        for (feature, workload) in [("nesting", "kv"), ("nesting,progress", "watch")] {
            let settings = Settings([("disable".into(), feature.into())].into());
            let config = Config {
                seed: 0,
                clients: 1,
                nodes: 1,
                settings: &settings,
            };
            assert_eq!(choose(None, &config).unwrap().name, workload);
        }
    }
}
