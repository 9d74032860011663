//! Where a search's results go: standard output, a folder, and a JUnit file.

use std::fs;
use std::path::{Path, PathBuf};

use verbsim_scenarios::search::{Failure, Results};

use crate::exit::{self, Stop, Verdict};
use crate::junit;
use crate::output::{self, Claims, check_writable, resolve, same_file, unwritable, write};
use crate::replay::Line;

/// The folder within the results' that has the shrunk scenarios.
const FAILURES: &str = "failures";

pub struct Destination<'a> {
    json: bool,
    folder: Option<&'a Path>,
    junit: Option<&'a Path>,
}

impl<'a> Destination<'a> {
    /// Fails now if the results could not be written after a long search.
    pub fn new(
        json: bool,
        folder: Option<&'a Path>,
        junit: Option<&'a Path>,
    ) -> Result<Self, Stop> {
        Claims::new(json, [("--junit", junit)])?;
        junit.into_iter().try_for_each(|junit| Self::folder_spares(junit, folder))?;
        folder.map(prepare).transpose()?;
        junit.map(check_writable).transpose()?;
        Ok(Self { json, folder, junit })
    }

    /// Refuses an output that is an input too.
    pub fn spares(input: &Path, output: Option<&Path>) -> Result<(), Stop> {
        match output.is_some_and(|output| same_file(input, output)) {
            true => Err(Stop::Usage(format!("the output would overwrite {}", input.display()))),
            false => Ok(()),
        }
    }

    /// Refuses a folder in which a search may write over this file, whether or not it exists yet.
    pub fn folder_spares(file: &Path, folder: Option<&Path>) -> Result<(), Stop> {
        let Some(folder) = folder else { return Ok(()) };
        let real = resolve(file);
        let name = real.file_name().unwrap_or_default();
        let namesakes = [folder.join(name), folder.join(FAILURES).join(name)];
        let mut ours = old_results(folder).chain(namesakes).filter(|it| is_result(it, folder));
        match ours.any(|it| same_file(&it, file)) || same_file(&folder.join(FAILURES), file) {
            true => Err(Stop::Usage(format!(
                "--out may overwrite {}, as results have such names; choose another folder",
                file.display()
            ))),
            false => Ok(()),
        }
    }

    /// Prints first, so that a full disk does not lose the results.
    pub fn deliver(&self, results: &Results) -> Verdict {
        let tell = |text: &str| exit::tell(text, self.json);
        if self.json {
            exit::print_json(results)?;
        }
        if !self.json || !results.passed {
            tell(&results.to_string())?;
        }
        if let Some(folder) = self.folder {
            let scenarios = save(results, folder)?;
            let lines = scenarios.iter().map(|path| format!("\n  {}", Line::new("run").path(path)));
            if !scenarios.is_empty() {
                tell(&format!("\nThe shrunk scenarios:{}", lines.collect::<String>()))?;
            }
        } else if results.failures.iter().any(|failure| failure.shrunk.is_some()) {
            tell("\nAdd --out DIR to save each shrunk scenario as a file that `run` replays.")?;
        }
        if let Some(path) = self.junit {
            write(path, &junit::of_search(results))?;
        }
        Ok(results.passed)
    }
}

/// Makes the folder, and fails if a result could not be written to it.
fn prepare(folder: &Path) -> Result<(), Stop> {
    let refuse = |folder: &Path, why| Stop::Usage(unwritable(folder, &why));
    fs::create_dir_all(folder).map_err(|why| refuse(folder, why))?;
    let failures = folder.join(FAILURES);
    for folder in
        [folder].into_iter().chain(failures.symlink_metadata().is_ok().then_some(&*failures))
    {
        output::nameless_in(folder).map_err(|why| refuse(folder, why))?;
    }
    old_results(folder).try_for_each(|file| check_writable(&file))
}

fn old_results(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = [folder.into(), folder.join(FAILURES)].into_iter().flat_map(fs::read_dir);
    entries.flatten().flatten().map(|entry| entry.path()).filter(|it| is_result(it, folder))
}

/// Whether a file of the folder, or of its failures, has a name that a search gives.
fn is_result(file: &Path, folder: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let starts = match file.parent() == Some(folder) {
        true => &["sweep.json", "sweep.progress", "explore.json", "shard-"][..],
        false => &["seed-", "explore-"],
    };
    (name.ends_with(".json") || name.ends_with(".progress"))
        && starts.iter().any(|start| name.starts_with(start))
}

/// Gives the paths of the shrunk scenarios. They have a folder to themselves, for `run` to take.
fn save(results: &Results, folder: &Path) -> Result<Vec<PathBuf>, Stop> {
    let json =
        serde_json::to_string_pretty(results).map_err(|why| Stop::Failed(why.to_string()))?;
    write(&folder.join(results.file_name()), &(json + "\n"))?;
    let (folder, mut paths) = (folder.join(FAILURES), Vec::new());
    for (index, failure) in results.failures.iter().enumerate() {
        let Some(shrunk) = &failure.shrunk else { continue };
        fs::create_dir_all(&folder).map_err(|why| Stop::Environment(unwritable(&folder, &why)))?;
        // Shards may share the folder, and no two have the same seed.
        let start = match results.sweep {
            Some(_) => format!("seed-{}", failure.seed),
            None => format!("explore-{}", index + 1),
        };
        let path = folder.join(format!("{start}-{}.json", slug(failure)));
        write(&path, &shrunk.file())?;
        paths.push(path);
    }
    Ok(paths)
}

fn slug(failure: &Failure) -> String {
    let words = failure.cause.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let words = words.filter(|word| (1..=32).contains(&word.len())).take(6);
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}
