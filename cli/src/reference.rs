//! `verbsim bundled`, `schema`, `completions` and `man`, which give what is built in.

use std::path::PathBuf;

use clap_complete::Shell;
use verbsim_scenarios::Scenario;

use crate::exit::{self, Stop, Verdict};
use crate::output::unwritable;

#[derive(Debug, clap::Args)]
pub struct Bundled {
    /// The scenario whose file to print [default: list them all]
    name: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

#[derive(Debug, clap::Args)]
pub struct Man {
    /// The folder to write them to
    #[arg(value_name = "DIR", value_parser = crate::dash::folder())]
    folder: PathBuf,
}

pub fn bundled(args: Bundled) -> Verdict {
    if let Some(name) = args.name {
        exit::print(Scenario::bundled_text(&name)?.trim_end())?;
        return Ok(true);
    }
    let width = Scenario::bundled().map(str::len).max().unwrap_or(0);
    for name in Scenario::bundled() {
        let scenario = Scenario::parse(name, Scenario::bundled_text(name)?.as_bytes())?;
        exit::print(&format!("{name:width$}  {}", scenario.name()))?;
    }
    Ok(true)
}

pub fn schema() -> Verdict {
    exit::print_json(&Scenario::schema())?;
    Ok(true)
}

pub fn completions(args: Completions, mut command: clap::Command) -> Verdict {
    // It panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "verbsim", &mut script);
    exit::print(String::from_utf8_lossy(&script).trim_end())?;
    Ok(true)
}

pub fn man(Man { folder }: Man, command: clap::Command) -> Verdict {
    let written =
        std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(command, &folder));
    written.map_err(|why| Stop::Usage(unwritable(&folder, &why)))?;
    Ok(true)
}
