//! The manual holds: its links lead somewhere, and its commands do what it shows.
//!
//! `cli/src/manual.rs` gives the commands to the parser, and the root crate runs the Rust.

mod page;
mod play;

use std::path::Path;
use std::process::Command;

use page::{Mark, Page, in_repository, pages, read};
use serde_json::Value;
use verbsim_scenarios::Scenario;

/// The anchors that GitHub makes of the headings.
fn anchors(page: &Page) -> Vec<String> {
    let headings = page.prose.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    headings.map(anchor).collect()
}

fn links(page: &Page) -> impl Iterator<Item = &str> {
    let targets = page.prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    targets.filter(|target| !target.starts_with("https://"))
}

#[test]
fn links_lead_to_files_and_headings() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let from = Path::new(&page.path);
            let path = if file.is_empty() { from.into() } else { from.with_file_name(file) };
            let has_anchor =
                || anchors(&Page::read(path.to_str().unwrap())).contains(&anchor.into());
            if !(in_repository(&path).exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.path));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read("README.md");
    for page in pages().iter().filter(|page| page.path.starts_with("docs/")) {
        assert!(links(&readme).any(|link| link == page.path), "{}", page.path);
    }
}

#[test]
fn code_is_a_doctest_a_scenario_or_a_quotation() {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    for page in pages() {
        for block in &page.blocks {
            let place = &block.place;
            match (&block.mark, block.language.as_str()) {
                (Mark::Quotes(path), _) => {
                    assert!(squeeze(&read(path)).contains(&squeeze(&block.text)), "{place}");
                }
                (_, "rust") => {
                    let included = format!("include_str!(\"../{}\")", page.path);
                    assert!(read("src/lib.rs").contains(&included), "{place} is not a doctest");
                }
                (_, "json" | "jsonc") if block.text.contains("\"workloads\": [") => {
                    let scenario = Scenario::parse(place, block.text.as_bytes());
                    scenario.map(drop).unwrap_or_else(|why| panic!("{why}"));
                }
                (Mark::Save(_), _) => {}
                (_, "sh" | "console" | "yaml" | "json" | "jsonc" | "text") => {}
                (_, other) => panic!("{place}: no test knows the language {other:?}"),
            }
        }
    }
}

/// Each package and target, as the option and the name that select it.
fn selectable(manifest: &str) -> Vec<[String; 2]> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--no-deps", "--offline", "--manifest-path"]);
    let output = cargo.arg(in_repository(manifest)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut found = Vec::new();
    for package in metadata["packages"].as_array().unwrap() {
        found.push(["-p".into(), text(&package["name"])]);
        for target in package["targets"].as_array().unwrap() {
            found.push([format!("--{}", text(&target["kind"][0])), text(&target["name"])]);
        }
    }
    found
}

#[test]
fn cargo_commands_name_packages_and_targets_that_exist() {
    let mut checked = 0;
    for block in pages().iter().flat_map(|page| &page.blocks) {
        for call in block.calls_of("cargo") {
            let own = call.split(|word| word == "--").next().unwrap();
            let manifest = own.windows(2).find(|pair| pair[0] == "--manifest-path");
            let known = selectable(manifest.map_or("Cargo.toml", |pair| &pair[1]));
            for pair in own.windows(2) {
                let exists = match pair[0].as_str() {
                    "-p" | "--bin" | "--example" | "--test" | "--bench" => {
                        known.iter().any(|it| it == pair)
                    }
                    "--path" if own[0] == "install" => in_repository(&pair[1]).is_dir(),
                    _ => continue,
                };
                assert!(exists, "{}: {pair:?}", block.place);
                checked += 1;
            }
        }
    }
    assert!(checked > 0);
}
