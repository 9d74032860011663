//! Where a search's results go: standard output, a folder, and a JUnit file.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use verbsim_scenarios::search::{Failure, Results};

use crate::exit::{self, Stop, Verdict};
use crate::output::{Output, same_file};
use crate::replay::Line;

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
        if let Some(folder) = folder {
            let probe = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
            probe.map_err(|why| Stop::Usage(unwritable(folder, &why)))?;
        }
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

    /// Refuses a folder in which a search may write over its scenario.
    pub fn folder_spares(scenario: &Path, folder: Option<&Path>) -> Result<(), Stop> {
        let Some(folder) = folder else { return Ok(()) };
        let named = |folder: PathBuf, starts: &'static [&str]| {
            fs::read_dir(folder).into_iter().flatten().flatten().filter(move |file| {
                starts.iter().any(|start| file.file_name().to_string_lossy().starts_with(start))
            })
        };
        let mut ours = named(folder.into(), &["sweep.json", "explore.json", "shard-"])
            .chain(named(folder.join("failures"), &["seed-", "explore-"]));
        match ours.any(|file| same_file(scenario, &file.path())) {
            true => Err(Stop::Usage(format!(
                "--out may overwrite {}, as results have such names; choose another folder",
                scenario.display()
            ))),
            false => Ok(()),
        }
    }

    /// Prints first, so that a full disk does not lose the results.
    pub fn deliver(&self, results: &Results) -> Verdict {
        let tell = |text: &str| match self.json {
            true => {
                exit::note(text);
                Ok(())
            }
            false => exit::print(text),
        };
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
        }
        if let Some(path) = self.junit {
            write(path, &junit(results).map_err(|why| Stop::Failed(why.to_string()))?)?;
        }
        Ok(results.passed)
    }
}

/// Gives the paths of the shrunk scenarios. They have a folder to themselves, for `run` to take.
fn save(results: &Results, folder: &Path) -> Result<Vec<PathBuf>, Stop> {
    let json =
        serde_json::to_string_pretty(results).map_err(|why| Stop::Failed(why.to_string()))?;
    write(&folder.join(results.file_name()), &(json + "\n"))?;
    let (folder, mut paths) = (folder.join("failures"), Vec::new());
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

fn junit(results: &Results) -> Result<String, quick_junit::SerializeError> {
    let case = |name: &str, kind, text: String| {
        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(name).set_description(text);
        TestCase::new(name, status)
    };
    let mut cases: Vec<_> = (results.failures.iter())
        .map(|failure| case(&failure.cause, NonSuccessKind::Failure, failure.to_string()))
        .collect();
    if results.interrupted {
        cases.push(case("the search was interrupted", NonSuccessKind::Error, results.to_string()));
    } else if results.passed {
        cases.push(TestCase::new("every run passed", TestCaseStatus::success()));
    } else if cases.is_empty() {
        cases.push(case("a fault never fired", NonSuccessKind::Failure, results.to_string()));
    }
    let shard = results.sweep.as_ref().and_then(|sweep| sweep.shard);
    let shard = shard.map(|shard| format!(" (shard {shard})")).unwrap_or_default();
    let mut suite = TestSuite::new(format!("{}{shard}", results.name));
    for mut case in cases {
        case.set_classname(&results.name);
        suite.add_test_case(case);
    }
    suite.add_property(("runs".to_owned(), results.runs.to_string()));
    quick_junit::Report::new("verbsim").add_test_suite(suite).to_string()
}

pub fn check_writable(path: &Path) -> Result<(), Stop> {
    // Opening a pipe and closing it again would end its reader.
    if fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir()) {
        return Ok(());
    }
    Output::create(path).map(drop).map_err(|why| Stop::Usage(unwritable(path, &why)))
}

/// Writes a file whole or not at all.
pub fn write(path: &Path, text: &str) -> Result<(), Stop> {
    let written = Output::create(path).and_then(|output| {
        let mut writer = output.writer()?;
        writer.write_all(text.as_bytes())?;
        writer.flush()?;
        output.commit()
    });
    written.map_err(|why| Stop::Environment(unwritable(path, &why)))
}

fn unwritable(path: &Path, why: &io::Error) -> String {
    format!("cannot write {}: {why}", path.display())
}
