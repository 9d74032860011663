//! Paths on the command line, where `-` is a standard stream. A file of that name is `./-`.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};

pub fn input() -> impl TypedValueParser<Value = PathBuf> {
    standing_for("/dev/stdin")
}

pub fn output() -> impl TypedValueParser<Value = PathBuf> {
    standing_for("/dev/stdout")
}

pub fn folder() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.as_os_str() == "-" {
        true => Err("a folder cannot go to standard output; --json prints the results"),
        false => Ok(path),
    })
}

fn standing_for(stream: &'static str) -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(move |it| if it.as_os_str() == "-" { stream.into() } else { it })
}
