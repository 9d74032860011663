//! `verbsim init`.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use verbsim_scenarios::Scenario;

use crate::exit::{self, Stop, Verdict};
use crate::replay::Line;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to create, or - for standard output. An existing file is never replaced
    #[arg(default_value = "scenario.jsonc")]
    file: PathBuf,
}

pub fn main(Args { file }: Args) -> Verdict {
    if file.as_os_str() == "-" {
        exit::print(Scenario::starter().trim_end())?;
        return Ok(true);
    }
    let name = file.display();
    create(&file).map_err(|why| match why.kind() {
        ErrorKind::AlreadyExists => {
            Stop::Usage(format!("{name} exists already; give another name: verbsim init FILE"))
        }
        _ => Stop::Usage(format!("cannot write {name}: {why}")),
    })?;
    exit::print(&format!("Wrote {name}. Run it with:\n  {}", Line::new("run").path(&file)))?;
    Ok(true)
}

fn create(path: &Path) -> io::Result<()> {
    let written = File::create_new(path)?.write_all(Scenario::starter().as_bytes());
    // Half a file would stand in the way of the next try.
    written.inspect_err(|_| drop(std::fs::remove_file(path)))
}
