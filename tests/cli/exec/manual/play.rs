//! Follows each page from top to bottom in an empty folder, as a reader would.

use std::fs;
use std::panic::catch_unwind;

use super::page::{Block, Mark, Page, in_repository, pages, read};
use crate::fixture::{Output, Running, Sandbox};

/// `cargo run` is verbsim. `.ci/run` and `.ci/install` run the other cargo commands.
const CARGO: &str = r#"cargo() { [ "$1 $2" != "run --" ] || { shift 2; verbsim "$@"; }; }"#;

#[test]
fn commands_do_what_the_pages_show() {
    play_all(pages(), Sandbox::new, false);
}

#[test]
#[ignore = "needs the Debian packages that the pages name, and is slow without VERBSIM_RELEASE"]
fn so_do_those_that_need_packages() {
    let mut pages = pages();
    pages.retain(|page| page.blocks.iter().any(|block| block.mark == Mark::Ignored));
    play_all(pages, furnished, true);
}

/// One page's failure does not hide another's.
fn play_all(pages: Vec<Page>, folder: fn() -> Sandbox, with_ignored: bool) {
    let played: Vec<_> =
        pages.iter().map(|page| catch_unwind(|| play(page, &folder(), with_ignored))).collect();
    assert!(played.into_iter().map(|blocks| blocks.expect("a page failed")).sum::<usize>() > 0);
}

/// A folder with the C programs that the pages speak of.
fn furnished() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("hello.c", read("examples/hello.c"));
    let build = "cc -Wall -Werror -DFIXED hello.c -o server -lrdmacm -libverbs; cp server client";
    shell(&sandbox, &format!("{build}; mkdir -p tests/gallery/c")).exits(0);
    for entry in fs::read_dir(in_repository("tests/gallery/c")).unwrap() {
        let path = format!("tests/gallery/c/{}", entry.unwrap().file_name().display());
        sandbox.write(&path, read(&path));
    }
    sandbox
}

fn shell(sandbox: &Sandbox, script: &str) -> Output {
    let script = format!("exec 2>&1\n{CARGO}\n{script}");
    Running::start(sandbox.command("sh").args(["-ec", &script])).finish()
}

/// Gives how many blocks it ran.
fn play(page: &Page, sandbox: &Sandbox, with_ignored: bool) -> usize {
    let mut played = 0;
    for block in &page.blocks {
        match (&block.mark, block.language.as_str()) {
            (Mark::Save(file), _) => sandbox.write(file, &block.text),
            (Mark::ParseOnly | Mark::Quotes(_), _) => {}
            (Mark::Ignored, _) if !with_ignored => {}
            (_, "sh") => {
                let Output { code, stdout, .. } = shell(sandbox, &with_few_seeds(&block.text));
                assert_eq!(code, Some(0), "{}:\n{stdout}", block.place);
                played += 1;
            }
            (_, "console") => {
                play_transcript(block, sandbox);
                played += 1;
            }
            _ => {}
        }
    }
    played
}

fn with_few_seeds(script: &str) -> String {
    let mut parts = script.split("--seeds ");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |done, part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        let many = part[..part.len() - rest.len()].parse().is_ok_and(|seeds: u64| seeds > 200);
        if many { done + "--seeds 4" + rest } else { done + "--seeds " + part }
    })
}

fn play_transcript(block: &Block, sandbox: &Sandbox) {
    let (place, text) = (&block.place, format!("\n{}", block.text.replace("\\\n", " ")));
    assert!(text.starts_with("\n$ "), "{place}: a transcript starts with a command");
    for exchange in text.split("\n$ ").skip(1) {
        let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
        let Output { code, stdout, .. } = shell(sandbox, command);
        let is_shown_to_fail = code != Some(0) && !shown.is_empty();
        assert!(code == Some(0) || is_shown_to_fail, "{place}: {command}\n{stdout}");
        let mut printed = stdout.lines();
        for line in shown.lines().filter(|line| !["", "..."].contains(&line.trim())) {
            let found = printed.any(|printed| fits(line, printed));
            assert!(found, "{place}: {command}\ndid not print\n{line}\nin\n{stdout}");
        }
    }
}

/// Whether `line` is `pattern`, where `...` stands for any text.
fn fits(pattern: &str, line: &str) -> bool {
    let Some((start, rest)) = pattern.split_once("...") else { return pattern == line };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len()).filter_map(|skipped| line.get(skipped..)).any(|tail| fits(rest, tail))
    })
}

#[test]
fn dots_stand_for_any_text_and_nothing_else_does() {
    assert!(fits("at ..., lost ...", "at 4µs, lost twice"));
    assert!(!fits("at ..., lost", "at 4µs, lost twice"));
    assert!(!fits("3 runs", "13 runs"));
}
