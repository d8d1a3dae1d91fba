//! Writing down what a run tests, before it begins.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use ring::digest;

use super::command::{arguments, command_line};
use super::options::{plan_settings, without_plan_settings};
use super::test::{BadInput, Subject, Test};
use crate::plan::Plan;
use crate::store::{self, Binary, Folder, Manifest, Spec};
use crate::system::{self, Program};

pub(super) fn describe(test: &Test, subject: Option<&Subject>) -> Result<Manifest> {
    let election_timeout = subject.map(|subject| subject.system.facts().election_timeout);
    let workload = match subject.and_then(|subject| subject.app.as_ref()) {
        Some(app) => app.model.as_deref().unwrap_or(store::NO_WORKLOAD),
        None => test.workload.name,
    };
    Ok(Manifest {
        format: store::FORMAT,
        netsplit: env!("CARGO_PKG_VERSION").into(),
        started: format!("{:.3}", jiff::Timestamp::now()),
        system: subject.map_or(store::NO_SYSTEM.into(), |subject| {
            subject.installed.name.clone()
        }),
        system_file: test
            .spec
            .system
            .clone()
            .filter(|name| system::built_in(name).is_none()),
        binary: subject
            .map(|subject| identify(&subject.installed.program))
            .transpose()?
            .unwrap_or_default(),
        server_flags: test.spec.server_flags.clone(),
        reads: subject.map_or(store::NO_SYSTEM.into(), |subject| subject.tier.to_string()),
        seed: test.seed,
        nodes: test.spec.nodes(),
        clients: test.spec.clients(),
        election_timeout_ms: election_timeout.unwrap_or_default().as_millis() as u64,
        command: repeating_command(test)?,
        workload: Some(workload.into()),
        spec: Some(test.spec.clone()),
    })
}

/// Fails if the folder has a manifest already, so that two runs given one folder cannot mix.
pub(super) fn write(folder: &Folder, manifest: &Manifest) -> Result<()> {
    let mut file = folder.create_file(store::MANIFEST).map_err(BadInput)?;
    writeln!(file, "{}", serde_json::to_string_pretty(manifest)?)
        .context("cannot write to the run folder")
}

fn repeating_command(test: &Test) -> Result<String> {
    let command = |words: &[&str], spec: Spec| {
        command_line(words.iter().map(Into::into).chain(arguments(&spec)))
    };
    if test.given.plan.as_deref() != Some(Path::new("-")) {
        return Ok(command(
            &["run"],
            Spec {
                seed: Some(test.seed),
                ..test.given.clone()
            },
        ));
    }
    // A piped plan is kept only in the run's folder, which a hunt or a person may yet move.
    let mut rest = without_plan_settings(&test.given);
    let absolute = |path: &Path| {
        if path.exists() {
            std::path::absolute(path)
        } else {
            Ok(path.into())
        }
    };
    rest.bin = rest.bin.as_deref().map(absolute).transpose()?;
    rest.upgrade_bin = rest.upgrade_bin.as_deref().map(absolute).transpose()?;
    if let Some(file) = &mut rest.system {
        *file = absolute(Path::new(file))?.display().to_string();
    }
    Ok(command(&["replay", "."], rest) + " # in the run's folder")
}

/// Begins `plan.txt` with the options, so that it repeats the run by itself.
pub(super) fn begin_transcript(
    folder: &Folder,
    test: &Test,
    subject: Option<&Subject>,
) -> Result<File> {
    let spec = Spec {
        system: subject.map(|_| test.system_name().into()),
        nodes: Some(test.spec.nodes()),
        reads: subject.map(|subject| subject.tier),
        // The steps take up the time.
        time: None,
        ..test.spec.clone()
    };
    let header = Plan {
        settings: plan_settings(&spec),
        lines: Vec::new(),
    };
    let mut file = folder.create_file(store::PLAN)?;
    writeln!(
        file,
        "# The plan as it was carried out. Comments give each step's time and nodes.\n{header}"
    )
    .context("cannot write the plan")?;
    Ok(file)
}

fn identify(program: &Program) -> Result<Binary> {
    let sha256 =
        sha256(&program.path).with_context(|| format!("cannot read {}", program.path.display()))?;
    Ok(Binary {
        path: program.path.display().to_string(),
        version: program.version.map(|version| version.to_string()),
        sha256,
    })
}

fn sha256(path: &Path) -> std::io::Result<String> {
    let (mut file, mut hash) = (
        BufReader::with_capacity(256 << 10, File::open(path)?),
        digest::Context::new(&digest::SHA256),
    );
    while let chunk @ [_, ..] = file.fill_buf()? {
        hash.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(hash
        .finish()
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .join(""))
}
