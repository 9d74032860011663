//! Runs a program of the gallery under awkward timing, and prints its first failure, shrunk.

use std::process::ExitCode;

use verbsim::{Fault, Search, SimBuilder};
use verbsim_gallery::{PROGRAMS, Program};

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (program, fixed) = match &args[..] {
        [name] => (Program::named(name), false),
        [name, flag] if flag == "--fixed" => (Program::named(name), true),
        _ => (None, false),
    };
    let Some(program) = program else {
        eprintln!("usage: show NAME [--fixed], where NAME is one of:");
        PROGRAMS.iter().for_each(|program| eprintln!("  {}", program.name));
        return ExitCode::from(2);
    };
    let search = Search::seeds(1..=200).fault(Fault::timing());
    match search.find(|fabric: SimBuilder| (program.run)(fabric.strict(), fixed)) {
        Some(failure) => {
            println!("{failure}");
            ExitCode::FAILURE
        }
        None => {
            println!("every seed passed");
            ExitCode::SUCCESS
        }
    }
}
