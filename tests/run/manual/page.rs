//! Reading the manual's Markdown: its code blocks, links and anchors.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Page {
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    /// The lines outside the blocks.
    prose: Vec<String>,
}

pub struct Block {
    /// The page and the line, for messages.
    pub position: String,
    pub language: String,
    pub lines: Vec<String>,
}

/// Every page at the top of the repository and in `docs/`.
pub fn pages() -> Vec<Page> {
    let root = Path::new(ROOT);
    [root.to_owned(), root.join("docs")]
        .iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        .sorted()
        .map(|path| Page::read(&path))
        .collect()
}

impl Page {
    pub fn read(path: &Path) -> Page {
        Page::parse(path, &fs::read_to_string(path).unwrap())
    }

    pub fn parse(path: &Path, text: &str) -> Page {
        let (mut blocks, mut prose) = (Vec::new(), Vec::new());
        let mut lines = text.lines().map(str::trim_start).zip(1..);
        while let Some((line, number)) = lines.next() {
            let Some(language) = line.strip_prefix("```") else {
                prose.push(line.to_owned());
                continue;
            };
            let rest = lines.by_ref().map(|(line, _)| line.to_owned());
            blocks.push(Block {
                position: format!("{}:{number}", path.display()),
                language: language.to_owned(),
                lines: rest.take_while(|line| line != "```").collect(),
            });
        }
        Page {
            path: path.to_owned(),
            blocks,
            prose,
        }
    }

    /// The relative links whose file or heading is not there.
    pub fn broken_links(&self) -> Vec<String> {
        let text = self.prose.join("\n");
        let inline = (text.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
        let defined = (self.prose.iter().filter(|line| line.starts_with('[')))
            .filter_map(|line| Some(line.split_once("]: ")?.1));
        (inline.chain(defined))
            .filter(|link| !link.contains("://") && !self.reaches(link))
            .map(|link| format!("{}: {link}", self.path.display()))
            .collect()
    }

    fn reaches(&self, link: &str) -> bool {
        let beside = |file| self.path.with_file_name(file);
        match link.split_once('#') {
            None => beside(link).exists(),
            Some(("", anchor)) => self.has_anchor(anchor),
            Some((file, anchor)) => {
                beside(file).is_file() && Page::read(&beside(file)).has_anchor(anchor)
            }
        }
    }

    /// GitHub's anchor for a heading is in lower case, with hyphens for spaces and no punctuation.
    fn has_anchor(&self, anchor: &str) -> bool {
        let mut headings = self.prose.iter().filter(|line| line.starts_with('#'));
        headings.any(|line| {
            let title = line.trim_start_matches('#').trim().to_lowercase();
            let is_dropped = |c: char| !c.is_alphanumeric() && !" -_".contains(c);
            title.replace(is_dropped, "").replace(' ', "-") == anchor
        })
    }
}
