//! From a file to its text, however an editor saved it, and from text to JSON.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use jsonc_parser::ast::Value;
use jsonc_parser::errors::ParseError;
use jsonc_parser::{CollectOptions, ParseOptions};

use super::error::{InputError, Problem, Result};
use crate::limits;

/// Reads no more of a file than it takes to see that it is too large.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark. Every line ending becomes `\n`.
pub(crate) fn decode(origin: &str, bytes: &[u8]) -> Result<String, InputError> {
    if bytes.len() as u64 > limits::FILE_BYTES {
        let limit = limits::FILE_BYTES >> 20;
        return Err(InputError::new(origin, format!("the file is over the limit of {limit} MiB")));
    }
    // JSON starts with an ASCII character, so a zero beside it gives UTF-16 away.
    let (text, whole) = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..] => (String::new(), false),
        [0xFF, 0xFE, ..] | [_, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, _, ..] => utf16(bytes, u16::from_be_bytes),
        _ => bytes.utf8_chunks().next().map_or((String::new(), true), |chunk| {
            (chunk.valid().into(), chunk.invalid().is_empty())
        }),
    };
    let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
    if whole {
        return Ok(text);
    }
    let message = "this is neither UTF-8 nor UTF-16; save the file as UTF-8".into();
    Err(InputError::at(origin, &text, Problem { offset: text.len(), message }))
}

/// The text up to the first bad unit, and whether that is all of it.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let units = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]]));
    let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
    let whole = text.encode_utf16().count() * 2 == bytes.len();
    (text, whole)
}

pub(super) fn parse(text: &str) -> Result<Value<'_>> {
    // With commas optional, `[1 000]` would quietly be two numbers.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options);
    parsed.map_err(|error| explain(text, &error))?.value.ok_or_else(|| Problem {
        offset: 0,
        message: "the file is empty; a scenario needs \"hosts\" and \"workloads\"".into(),
    })
}

fn explain(text: &str, error: &ParseError) -> Problem {
    let offset = error.range().start;
    let (head, tail) = text.split_at_checked(offset).unwrap_or((text, ""));
    if let Some(offset) = decimal_comma(text, head) {
        return Problem { offset, message: format!("this number {}", super::units::COMMA) };
    }
    let advice = match tail.chars().next() {
        Some('“' | '”' | '‘' | '’') => "; use straight quotes",
        Some('#') => "; a comment starts with //",
        Some(c) if c.is_alphabetic() || c == '%' => "; words, and numbers with units, go in quotes",
        _ => "",
    };
    let kind = error.kind().to_string().to_lowercase();
    Problem { offset, message: format!("not valid JSON: {kind}{advice}") }
}

/// Finds the comma of a value such as `0,05`, whose second half the parser took for a key.
fn decimal_comma(text: &str, parsed: &str) -> Option<usize> {
    let digit = |c: char| c.is_ascii_digit();
    let whole = parsed.trim_end().trim_end_matches(digit).strip_suffix(',')?;
    (whole.ends_with(digit) && text[whole.len() + 1..].starts_with(digit)).then_some(whole.len())
}
