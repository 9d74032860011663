//! Keeps the layers of every crate.
//!
//! A crate's `lib.rs` or `main.rs` lists its modules from the lowest layer to the highest, with a
//! blank line between layers. A module may name those of earlier layers, and those of its own so
//! long as no circle closes. A name that the root re-exports counts as its module's. No type has
//! inherent methods in more than six files. Test code is free of all this.

mod examples;
mod rules;
mod scan;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rules::Crate;

/// The files below a folder, less what is hidden or built.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let is_source = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        !name.starts_with('.') && !path.is_symlink() && !path.join("CACHEDIR.TAG").exists()
    };
    entries
        .filter(is_source)
        .flat_map(|it| if it.is_dir() { files(&it) } else { vec![it] })
        .collect()
}

#[test]
fn every_crate_keeps_its_layers() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (all, mut breaches, mut checked) = (files(top), Vec::new(), 0);
    for manifest in all.iter().filter(|path| path.ends_with("Cargo.toml")) {
        let src = manifest.with_file_name("src");
        let source = |path: &PathBuf| {
            let name = path.strip_prefix(&src).ok()?.to_str()?.to_owned();
            let is_module = name.ends_with(".rs") && !name.starts_with("bin/");
            is_module.then(|| (name, fs::read_to_string(path).unwrap()))
        };
        let sources: BTreeMap<_, _> = all.iter().filter_map(source).collect();
        let src = src.strip_prefix(top).unwrap();
        if sources.is_empty() {
            continue;
        }
        checked += 1;
        let found = Crate::new(&sources).breaches();
        breaches.extend(found.iter().map(|it| format!("{}/{it}", src.display())));
    }
    assert!(checked > 1, "no crates were found");
    assert!(breaches.is_empty(), "the layers are broken:\n{}", breaches.join("\n"));
}
