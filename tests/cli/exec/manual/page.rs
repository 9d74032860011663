//! The manual's pages, cut into prose and fenced blocks.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Page {
    /// From the top of the repository.
    pub path: String,
    /// The lines outside the blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// The page and line, for a failure's message.
    pub place: String,
    pub language: String,
    pub mark: Mark,
    pub text: String,
}

/// What the comment before a block asks for. `docs/contributing.md` describes each.
#[derive(Debug, Default, PartialEq)]
pub enum Mark {
    #[default]
    None,
    Save(String),
    Ignored,
    ParseOnly,
    Quotes(String),
}

pub fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap_or_else(|why| panic!("{path}: {why}"))
}

/// The README, the changelog, the READMEs of the folders in `tests`, and all of `docs`.
pub fn pages() -> Vec<Page> {
    let names = |folder| {
        let entries = fs::read_dir(in_repository(folder)).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap())
    };
    let mut paths = vec!["README.md".to_owned(), "CHANGELOG.md".to_owned()];
    for folder in ["docs", "docs/reference"] {
        paths.extend(names(folder).map(|name| format!("{folder}/{name}")));
    }
    paths.extend(names("tests").map(|name| format!("tests/{name}/README.md")));
    paths.retain(|path| path.ends_with(".md") && in_repository(path).is_file());
    paths.sort();
    paths.iter().map(|path| Page::read(path)).collect()
}

impl Page {
    pub fn read(path: &str) -> Self {
        let mut page = Self { path: path.into(), prose: String::new(), blocks: Vec::new() };
        let (text, mut mark) = (read(path), Mark::None);
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            let place = format!("{path}:{number}");
            if let Some(info) = line.strip_prefix("```") {
                assert!(!info.contains("ignore"), "{place}: no test would compile it");
                let body = lines.by_ref().take_while(|(line, _)| *line != "```");
                let text = body.flat_map(|(line, _)| [line, "\n"]).collect();
                let language = info.split(',').next().unwrap().into();
                page.blocks.push(Block { place, language, mark: std::mem::take(&mut mark), text });
                continue;
            }
            assert_eq!(mark, Mark::None, "{place}: the comment has no block after it");
            assert!(
                !line.trim_start().starts_with("```"),
                "{place}: an indented block is not tested"
            );
            match line.strip_prefix("<!-- test: ").and_then(|rest| rest.strip_suffix(" -->")) {
                Some(comment) => mark = Mark::parse(comment, &place),
                None => page.prose.extend([line, "\n"]),
            }
        }
        page
    }
}

impl Mark {
    fn parse(comment: &str, place: &str) -> Self {
        match comment.split_once(' ') {
            Some(("save", file)) => Self::Save(file.into()),
            Some(("quotes", path)) => Self::Quotes(path.into()),
            _ if comment.starts_with("ignored, needs ") => Self::Ignored,
            _ if comment.starts_with("parse only, ") => Self::ParseOnly,
            _ => panic!("{place}: no test knows {comment:?}"),
        }
    }
}

impl Block {
    /// The arguments of each call of `program`, with 1 for any variable.
    pub fn calls_of(&self, program: &str) -> Vec<Vec<String>> {
        let text = self.text.replace("\\\n", " ");
        let lines = text.lines().filter_map(|line| match self.language.as_str() {
            "sh" => Some(line),
            "console" => line.strip_prefix("$ "),
            "yaml" => line.split_once("run: ").map(|(_, command)| command),
            _ => None,
        });
        let lines = lines.filter(|line| line.contains(program));
        lines.flat_map(|line| self.calls_in(&without_variables(line), program)).collect()
    }

    fn calls_in(&self, line: &str, program: &str) -> Vec<Vec<String>> {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{}: {line}", self.place));
        let mut calls = Vec::new();
        for command in words.split(|word| ["&", "&&", "||", "|", ">", "2>"].contains(&&**word)) {
            let mut rest = command.iter().skip_while(|word| *word == "exec" || word.contains('='));
            if rest.next().is_some_and(|word| word == program) {
                calls.push(rest.cloned().collect());
            }
            let quoted = command.iter().filter(|word| word.starts_with(&format!("{program} ")));
            // A launcher adds a host and a command to its stand-in for ssh.
            let whole = |word: &String| {
                word.clone() + if word.ends_with(" rsh") { " host1 true" } else { "" }
            };
            calls.extend(quoted.flat_map(|word| self.calls_in(&whole(word), program)));
        }
        calls
    }
}

/// Replaces `$NAME` and `${{ name }}` with 1.
fn without_variables(line: &str) -> String {
    let mut parts = line.split('$');
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |done, part| {
        let rest = match part.split_once("}}") {
            Some((_, rest)) => rest,
            None => part.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_'),
        };
        done + "1" + rest
    })
}
