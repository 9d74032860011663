//! Every command that the manual shows is one that the parser takes, even if no test can run it.

#[path = "../../tests/cli/exec/manual/page.rs"]
#[expect(dead_code, reason = "the tests that run the commands use the rest")]
mod page;

use clap::Parser;
use clap::error::ErrorKind;

use crate::Cli;

fn parse(args: &[String]) -> Result<Cli, clap::Error> {
    Cli::try_parse_from(["verbsim"].into_iter().chain(args.iter().map(String::as_str)))
}

#[test]
fn the_commands_in_blocks_parse() {
    let mut parsed = 0;
    for block in page::pages().iter().flat_map(|page| &page.blocks) {
        for args in block.calls_of("verbsim") {
            match parse(&args) {
                Err(why) if why.use_stderr() => panic!("{}: {args:?}: {why}", block.place),
                _ => parsed += 1,
            }
        }
    }
    assert!(parsed > 0);
}

/// These may leave arguments out, or put names in their place.
#[test]
fn the_commands_in_prose_and_their_options_exist() {
    for page in page::pages() {
        let spans = page.prose.split('`').skip(1).step_by(2);
        for command in spans.filter_map(|span| span.strip_prefix("verbsim ")) {
            let kind = parse(&shlex::split(command).unwrap()).err().map(|why| why.kind());
            let unknown =
                matches!(kind, Some(ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand));
            assert!(!unknown, "{}: verbsim {command}", page.path);
        }
    }
}
