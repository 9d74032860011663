//! The ladder, page and capture of a test that has failed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use verbsim_sim::search::{Counterexample, Rerun, rerun};
use verbsim_sim::{Event, Exit, SimBuilder};
use verbsim_verbs::Instant;
use verbsim_view::Recorder;

/// Writes the files, and gives the ladder and their paths.
pub fn show<R: Exit>(found: &Counterexample, test: impl FnMut(SimBuilder) -> R) -> String {
    record(found, test).unwrap_or_else(|error| format!("It has no page or capture: {error}."))
}

fn record<R: Exit>(
    found: &Counterexample,
    mut test: impl FnMut(SimBuilder) -> R,
) -> io::Result<String> {
    let unrepeatable = || io::Error::other("the test built no simulation, or did not fail again");
    // The views must know the hosts from the start, and a test names them as it goes.
    let unobserved = None::<fn(Instant, &Event<'_>)>;
    let first = rerun(found, &mut test, unobserved).ok_or_else(unrepeatable)?;

    let (thread, seed) = (std::thread::current(), found.seed());
    let name = thread.name().unwrap_or("test");
    let file = name.replace("::", ".").replace(|c: char| !c.is_alphanumeric() && c != '.', "_");
    let folder = folder();
    let [page, capture] =
        ["html", "pcap"].map(|it| folder.join(format!("{file}-seed-{seed}.{it}")));
    let in_folder = |error| io::Error::other(format!("{}: {error}", folder.display()));
    fs::create_dir_all(&folder).map_err(in_folder)?;

    let mut recorder = Recorder::new(name).capture(File::create(&capture).map_err(in_folder)?);
    let observer = recorder.observer_like(&first.sim);
    let Rerun { sim, error } = rerun(found, test, Some(observer)).ok_or_else(unrepeatable)?;
    let record = recorder.finish(&sim, &Err(error))?;
    let replay = format!("VERBSIM_SEED={seed} cargo test {name}");
    fs::write(&page, record.page(&replay)).map_err(in_folder)?;
    let ladder = record.ladder().map(|ladder| format!("{}\n\n", ladder.trim_end()));
    let (ladder, page, capture) = (ladder.unwrap_or_default(), page.display(), capture.display());
    Ok(format!("{ladder}page     {page}\ncapture  {capture}\nreplay   {replay}"))
}

/// A folder for this test binary, in the target folder that cargo built it in.
fn folder() -> PathBuf {
    let binary = std::env::current_exe().unwrap_or_default();
    let target = binary.ancestors().find(|folder| folder.join("CACHEDIR.TAG").exists());
    let given = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let stem = binary.file_stem().unwrap_or_default().to_string_lossy();
    // Cargo ends the name with a hash.
    let name = stem.rsplit_once('-').map_or(&*stem, |(name, _)| name);
    target.unwrap_or(Path::new(&given)).join("verbsim").join(name)
}
