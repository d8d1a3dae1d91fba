//! Running a page's commands, or only parsing those that it marks as not run.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use super::page::{Block, Page, ROOT};
use crate::support::{Ended, NETSPLIT, Place, database};

/// A block with a line that begins like this is not run. The reason follows.
const NOT_RUN: &str = "# Not run by the tests: ";

/// One shell command, which may span several lines.
struct Shown {
    text: String,
    exit_code: i32,
}

/// Follows a page from its top in a new folder, and returns the first thing that went wrong.
pub fn follow(page: &Page) -> Result<(), String> {
    let place = Place::new();
    for folder in ["examples", "scripts", "tests"] {
        symlink(Path::new(ROOT).join(folder), place.path(folder)).unwrap();
    }
    page.blocks.iter().try_for_each(|block| {
        follow_block(&place, block).map_err(|cause| format!("{}: {cause}", block.position))
    })
}

fn follow_block(place: &Place, block: &Block) -> Result<(), String> {
    if block.lines.iter().any(|line| line.starts_with(NOT_RUN)) {
        let shown = commands(block);
        return (shown.iter()).try_for_each(|command| parse(place, &command.text));
    }
    if matches!(block.language.as_str(), "sh" | "console") {
        let shown = commands(block);
        return (shown.iter()).try_for_each(|command| run(place, &command.text, command.exit_code));
    }
    let is_command = |line: &String| line.starts_with("$ ") || netsplit_command(line).is_some();
    if matches!(block.language.as_str(), "bash" | "shell") || block.lines.iter().any(is_command) {
        return Err(format!(
            "label this block `sh` or `console`, or give it a line `{NOT_RUN}REASON`"
        ));
    }
    let first = block.lines.first().map_or("", String::as_str);
    if let Some(name) = first.strip_prefix("# Save as ") {
        place.write(name, block.lines.join("\n") + "\n");
    }
    Ok(())
}

/// A command should exit 1 if its comment or its output says "invalid", and otherwise 0.
fn commands(block: &Block) -> Vec<Shown> {
    let prompt = match block.language.as_str() {
        "console" => "$ ",
        _ => "",
    };
    let mut shown: Vec<Shown> = Vec::new();
    let mut lines = block.lines.iter();
    while let Some(line) = lines.next() {
        let Some(mut text) = line.strip_prefix(prompt).map(str::to_owned) else {
            if line.starts_with("invalid:") {
                shown.last_mut().expect("output has a command").exit_code = 1;
            }
            continue;
        };
        // A line that ends in a backslash or within quotes goes on.
        while shlex::split(&text).is_none() {
            text = format!("{text}\n{}", lines.next().expect("the command ends"));
        }
        let exit_code = text.contains(" # invalid").into();
        shown.push(Shown { text, exit_code });
    }
    shown
}

fn run(place: &Place, text: &str, exit_code: i32) -> Result<(), String> {
    let programs = [
        NETSPLIT.into(),
        database("etcd-3.4.23"),
        database("consul-1.7.3"),
    ];
    let folders = programs.each_ref().map(|path| Path::new(path).parent());
    let [netsplit, etcd, consul] = folders.map(|folder| folder.unwrap().display());
    let path = std::env::var("PATH").unwrap();
    let ended: Ended = Command::new("bash")
        .args(["-e", "-o", "pipefail", "-c", text])
        .current_dir(place.path(""))
        .env("PATH", format!("{netsplit}:{etcd}:{consul}:{path}"))
        .env("HOME", place.path(""))
        .env("NETSPLIT_BINARY", NETSPLIT)
        .env("NETSPLIT_CACHE", folders[1].unwrap().parent().unwrap())
        .stdin(Stdio::null())
        .output()
        .unwrap()
        .into();
    match ended.code == Some(exit_code) {
        true => Ok(()),
        false => Err(format!(
            "`{text}` should exit {exit_code}, and gave {:?}\n{}{}",
            ended.code, ended.stdout, ended.stderr
        )),
    }
}

/// The parser refuses a wrong name or value as it meets it, so a last `--help` tries all the
/// options before it and starts nothing.
fn parse(place: &Place, text: &str) -> Result<(), String> {
    let Some(words) = netsplit_command(text) else {
        return Ok(());
    };
    let line = shlex::try_join(words.iter().map(String::as_str)).unwrap();
    run(place, &format!("{line} --help"), 0)
}

/// The words of the netsplit command in a line of shell or of a CI recipe, up to any `--`.
fn netsplit_command(text: &str) -> Option<Vec<String>> {
    // GitHub Actions and GNU parallel fill in numbers.
    let mut text = text.replace("{}", "1");
    while let Some((before, rest)) = text.split_once("${{") {
        text = format!("{before}1{}", rest.split_once("}}")?.1);
    }
    let mut words = (shlex::split(&text)?.into_iter())
        .skip_while(|word| ["-", "run:", "parallel"].contains(&word.as_str()))
        .take_while(|word| !["--", "|", ">", "&&", ":::"].contains(&word.as_str()));
    let program = match words.next()?.as_str() {
        "netsplit" => "netsplit",
        "scripts/run" | "netsplit/scripts/run" => "scripts/run",
        _ => return None,
    };
    Some(std::iter::once(program.into()).chain(words).collect())
}
