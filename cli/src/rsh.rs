//! `verbsim rsh`, which stands in for ssh so that launchers such as mpirun reach a run's hosts.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use verbsim_exec::{Command, inside};

use crate::exit::{self, Stop, Verdict};

/// What ssh exits with when the failure is its own.
const OWN_FAILURE: u8 = 255;
/// The letters of ssh's options that take a value.
const WITH_VALUE: &[u8] = b"BDEFIJLOPQRSWbceilmopw";
/// Not the user's own, so that a script does the same for everybody.
const SHELL: &str = "/bin/sh";

#[derive(Debug, clap::Args)]
#[command(override_usage = "verbsim rsh [OPTIONS] HOST COMMAND...")]
pub struct Args {
    /// ssh's options, a host's name or address, and words for /bin/sh to run there
    #[arg(
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "WORD"
    )]
    words: Vec<OsString>,
}

/// A call of ssh, less what means nothing here.
#[derive(Debug, PartialEq, Eq)]
struct Session {
    host: String,
    /// With none, the shell reads its commands from standard input.
    command: Vec<OsString>,
    /// `-n`, by which a loop over hosts keeps its input from their commands.
    shuns_input: bool,
}

impl Args {
    /// Its arguments, if verbsim was started through a link called `ssh` or `rsh`. Some launchers
    /// take only a program's path.
    pub fn of_link() -> Option<Self> {
        let mut words = std::env::args_os();
        let program = words.next()?;
        let name = Path::new(&program).file_name()?;
        (name == "ssh" || name == "rsh").then(|| Self { words: words.collect() })
    }
}

pub fn main(args: Args) -> Verdict {
    let problem = match Session::parse(args.words) {
        Ok(session) => inside::run_on(&session.host, &session.shell()).to_string(),
        Err(problem) => problem,
    };
    exit::note(&format!("verbsim rsh: {}", verbsim_view::printable_lines(&problem)));
    Err(Stop::Program(OWN_FAILURE))
}

impl Session {
    /// As for ssh, options may come before and after the host.
    fn parse(words: Vec<OsString>) -> Result<Self, String> {
        let mut words = words.into_iter().peekable();
        let (mut host, mut shuns_input, mut takes_options) = (None, false, true);
        while let Some(word) = words.next_if(|it| host.is_none() || takes_options && is_option(it))
        {
            if !(takes_options && is_option(&word)) {
                host = Some(host_of(&word.to_string_lossy()).to_owned());
                continue;
            }
            takes_options = word != "--";
            let letters = &word.as_encoded_bytes()[1..];
            let valued = letters.iter().position(|letter| WITH_VALUE.contains(letter));
            shuns_input |= letters[..valued.unwrap_or(letters.len())].contains(&b'n');
            if valued == Some(letters.len() - 1) && words.next().is_none() {
                return Err(format!("the option {} needs a value", word.display()));
            }
        }
        let host = host.ok_or("name a host, as in `verbsim rsh host2 hostname`")?;
        Ok(Self { host, command: words.collect(), shuns_input })
    }

    fn shell(&self) -> Command {
        let mut script = OsString::from(if self.shuns_input { "exec </dev/null\n" } else { "" });
        script.push(self.command.join(OsStr::new(" ")));
        let mut argv = vec![SHELL.into()];
        if self.shuns_input || !self.command.is_empty() {
            argv.extend(["-c".into(), "--".into(), script]);
        }
        Command { argv, ..Command::default() }
    }
}

fn is_option(word: &OsStr) -> bool {
    word.len() > 1 && word.as_encoded_bytes().starts_with(b"-")
}

/// The host in `[USER@]HOST` or `ssh://[USER@]HOST[:PORT]`.
fn host_of(destination: &str) -> &str {
    let url = destination.strip_prefix("ssh://");
    let place = url.unwrap_or(destination);
    let place = place.rsplit_once('@').map_or(place, |(_, host)| host);
    place.split_once([':', '/']).filter(|_| url.is_some()).map_or(place, |(host, _)| host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Session, String> {
        Session::parse(line.split(' ').map(Into::into).collect())
    }

    #[test]
    fn options_and_their_values_are_passed_over() {
        for line in [
            "b ls -l",
            "-x -o BatchMode=no -p22 -l root b ls -l",
            "-qTp 22 -oConnectTimeout=3 b -l root -4 ls -l",
            "-i -n me@b -- ls -l",
            "-- ssh://me@b:2222 ls -l",
        ] {
            let command = vec!["ls".into(), "-l".into()];
            assert_eq!(parse(line), Ok(Session { host: "b".into(), command, shuns_input: false }));
        }
        assert!(parse("-xn b true").unwrap().shuns_input);
        assert_eq!(parse("-- b -x").unwrap().command, ["-x"]);
    }

    #[test]
    fn what_is_missing_is_named() {
        assert!(parse("-x -p 22").unwrap_err().starts_with("name a host"));
        assert_eq!(parse("b -o").unwrap_err(), "the option -o needs a value");
    }
}
