//! Writing down what a run tests, before it begins.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use sha2::{Digest, Sha256};

use super::{Options, Settings, Subject};
use crate::nemesis::Plan;
use crate::store::{self, Binary, Folder, Manifest};
use crate::system::{System, SystemName};

pub(super) fn describe(
    given: &Options,
    settings: &Settings,
    subject: &Subject,
) -> Result<Manifest> {
    Ok(Manifest {
        format: store::FORMAT,
        netsplit: env!("CARGO_PKG_VERSION").into(),
        started: format!("{:.3}", jiff::Timestamp::now()),
        system: subject.system.name.clone(),
        system_file: match &settings.options.cluster.system {
            Some(SystemName::File(path)) => Some(path.display().to_string()),
            _ => None,
        },
        binary: identify(&subject.system)?,
        server_flags: given.server_flags.clone(),
        reads: subject.tier.to_string(),
        seed: settings.seed,
        nodes: settings.nodes,
        clients: settings.clients,
        election_timeout_ms: subject.election_timeout.as_millis() as u64,
        command: repeating_command(given, settings.seed)?,
    })
}

fn repeating_command(given: &Options, seed: u64) -> Result<String> {
    let command = |words: &[&str], options: Options| {
        command_line(words.iter().map(Into::into).chain(options.to_args()))
    };
    if given.plan.as_deref() != Some(Path::new("-")) {
        let mut seeded = given.clone();
        seeded.cluster.seed = Some(seed);
        return Ok(command(&["run"], seeded));
    }
    // A piped plan is kept only in the run's folder, which a hunt or a person may yet move.
    let mut rest = Options {
        plan: None,
        ..given.unsettable()
    };
    let system_file = match &mut rest.cluster.system {
        Some(SystemName::File(path)) => Some(path),
        _ => None,
    };
    for path in rest
        .cluster
        .bin
        .iter_mut()
        .chain(system_file)
        .filter(|path| path.exists())
    {
        *path = std::path::absolute(&path)?;
    }
    Ok(command(&["replay", "."], rest) + " # in the run's folder")
}

/// A netsplit command with these arguments, quoted for a shell.
pub fn command_line(args: impl IntoIterator<Item = std::ffi::OsString>) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let quote = |word: &str| match word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./,:".contains(c))
        && !word.is_empty()
    {
        true => word.to_owned(),
        false => quoter.quote(word).unwrap_or_default().into_owned(),
    };
    format!(
        "netsplit {}",
        args.into_iter()
            .map(|arg| quote(&arg.to_string_lossy()))
            .join(" ")
    )
}

/// Begins `plan.txt` with the options, so that it repeats the run by itself.
pub(super) fn begin_transcript(
    folder: &Folder,
    settings: &Settings,
    manifest: &Manifest,
    subject: &Subject,
) -> Result<File> {
    let mut options = settings.options.clone();
    options.cluster.system.get_or_insert(SystemName::Etcd);
    (options.cluster.nodes, options.cluster.reads) = (Some(manifest.nodes), Some(subject.tier));
    // The steps take up the time.
    options.time = None;
    let header = Plan {
        settings: options.to_settings(),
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

fn identify(system: &System) -> Result<Binary> {
    let sha256 = sha256(&system.binary)
        .with_context(|| format!("cannot read {}", system.binary.display()))?;
    Ok(Binary {
        path: system.binary.display().to_string(),
        version: system.version.map(|version| version.to_string()),
        sha256,
    })
}

fn sha256(path: &Path) -> std::io::Result<String> {
    let (mut file, mut hash) = (
        BufReader::with_capacity(256 << 10, File::open(path)?),
        Sha256::new(),
    );
    while let chunk @ [_, ..] = file.fill_buf()? {
        hash.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(hash
        .finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .join(""))
}
