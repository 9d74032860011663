//! Whether two paths name one file, though it may not exist yet.

use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};

use verbsim_scenarios::Content;

use crate::exit::Stop;

/// The files that a command will write, each with the option that names it.
pub struct Claims<'a>(Vec<(&'static str, &'a Path)>);

impl<'a> Claims<'a> {
    /// Refuses two that are one file, and one that would destroy an input of any command.
    /// `--json` claims standard output.
    pub fn new(
        json: bool,
        outputs: impl IntoIterator<Item = (&'static str, Option<&'a Path>)>,
    ) -> Result<Self, Stop> {
        let mut claims: Vec<(_, &Path)> = Vec::new();
        for (option, path) in outputs.into_iter().filter_map(|(it, path)| Some((it, path?))) {
            let is_printed = json && standard_stream(path).is_some_and(|(_, is_stdout)| is_stdout);
            let rival = claims.iter().find(|(_, other)| same_file(other, path));
            if let Some(rival) = rival.map(|(it, _)| *it).or(is_printed.then_some("--json")) {
                let path = path.display();
                return Err(Stop::Usage(format!("{rival} and {option} would both write {path}")));
            }
            spare_content(option, path)?;
            claims.push((option, path));
        }
        Ok(Self(claims))
    }

    /// Refuses an output that is this input, which is `what`.
    pub fn spare(&self, input: &Path, what: &str) -> Result<(), Stop> {
        match self.0.iter().find(|(_, output)| same_file(output, input) && input.is_file()) {
            Some((option, _)) => {
                Err(Stop::Usage(format!("{option} would overwrite {what}, {}", input.display())))
            }
            None => Ok(()),
        }
    }
}

/// An option whose value was forgotten takes the next word for it, as in `run --junit *.json`.
fn spare_content(option: &str, path: &Path) -> Result<(), Stop> {
    let writes_scenario = matches!(option, "--save" | "--out");
    if writes_scenario || is_standard_stream(path) {
        return Ok(());
    }
    let what = match crate::memory::reading(|| Content::of(path)) {
        Content::Scenario => "the scenario",
        Content::Results => "the results",
        Content::Output | Content::Unknown => return Ok(()),
    };
    let advice = "give it the name of a file to write, or delete that one first";
    Err(Stop::Usage(format!("{option} would overwrite {what} in {}; {advice}", path.display())))
}

/// Whether it is where standard output or error goes.
pub fn is_standard_stream(path: &Path) -> bool {
    standard_stream(path).is_some()
}

/// The absolute path with every link followed, as far as the files exist.
pub fn resolve(path: &Path) -> PathBuf {
    /// Linux gives up after as many.
    const MOST_LINKS: usize = 40;
    let mut path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    let existing = |start: &Path| {
        let (real, rest) = (fs::canonicalize(start).ok()?, path.strip_prefix(start).ok()?);
        Some(real.iter().chain(rest).collect())
    };
    path.ancestors().find_map(existing).unwrap_or_else(|| path.clone())
}

/// A device, such as `/dev/null`, is never the same: it has nothing to lose.
pub fn same_file(a: &Path, b: &Path) -> bool {
    match (fs::metadata(a), fs::metadata(b)) {
        (Ok(a), Ok(b)) if cfg!(unix) => os::is_same(&a, &b),
        _ => resolve(a) == resolve(b),
    }
}

pub(super) fn is_pipe(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| os::is_pipe(&it))
}

/// Standard output or error, if the path names it, and whether it is the former.
pub(super) fn standard_stream(path: &Path) -> Option<(File, bool)> {
    let named = fs::metadata(path).ok()?;
    let mut streams = os::standard_streams().into_iter().zip([true, false]);
    streams.find_map(|(file, is_stdout)| {
        let file = file?;
        os::is_same(&named, &file.metadata().ok()?).then_some((file, is_stdout))
    })
}

#[cfg(unix)]
mod os {
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::{FileTypeExt, MetadataExt};

    use super::{File, Metadata};

    pub fn is_same(a: &Metadata, b: &Metadata) -> bool {
        (a.dev(), a.ino()) == (b.dev(), b.ino()) && !a.file_type().is_char_device()
    }

    pub fn is_pipe(file: &Metadata) -> bool {
        file.file_type().is_fifo()
    }

    pub fn standard_streams() -> [Option<File>; 2] {
        [io::stdout().as_fd(), io::stderr().as_fd()]
            .map(|stream| stream.try_clone_to_owned().ok().map(File::from))
    }
}

#[cfg(not(unix))]
mod os {
    use super::{File, Metadata};

    pub fn is_same(_: &Metadata, _: &Metadata) -> bool {
        false
    }

    pub fn is_pipe(_: &Metadata) -> bool {
        false
    }

    pub fn standard_streams() -> [Option<File>; 2] {
        [None, None]
    }
}
