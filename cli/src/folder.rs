//! The scenarios in a folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use verbsim_scenarios::{Content, Scenario};
use verbsim_view::printable;

use crate::{exit, memory, output};

/// In the order of their names. A file that may be a scenario with a mistake in it is one of them.
pub fn scenarios_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.retain(|path| may_be_scenario(path));
    if !paths.is_empty() {
        return Ok(paths);
    }
    let mut why = String::from("the folder has no .json or .jsonc file that is a scenario");
    if let Some(name) = folder.to_str().filter(|name| Scenario::bundled_text(name).is_ok()) {
        why += &format!("; for the bundled one, use `verbsim bundled {name} | verbsim run -`");
    }
    Err(io::Error::other(why))
}

fn may_be_scenario(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    if !Content::is_json(path) || is_hidden || path.is_dir() {
        return false;
    }
    // Such as the file that `tee` has just made for this run's report.
    if fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() == 0) {
        if !output::is_standard_stream(path) {
            let path = printable(&path.to_string_lossy());
            exit::note(&format!("warning: {path} is empty, and is left out"));
        }
        return false;
    }
    match memory::reading(|| Content::of(path)) {
        Content::Scenario => true,
        Content::Results | Content::Output => false,
        Content::Unknown => !output::is_standard_stream(path),
    }
}
