//! Telling a scenario, however faulty, from the other files that lie beside it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use jsonc_parser::tokens::Token;

use super::syntax::tokens;
use crate::limits;

/// How a page, JUnit XML and captures start.
const STARTS: &[&[u8]] =
    &[b"<!doctype html", b"<?xml", b"\n\r\r\n", b"\x4D\x3C\xB2\xA1", b"\xA1\xB2\x3C\x4D"];

/// Keys of each kind of JSON that verbsim writes. No scenario may have all of one kind's.
const SIGNATURES: &[(&[&str], Content)] = &[
    (&["verbsim", "passed", "runs"], Content::Results),
    (&["passed", "trace_hash", "replayable"], Content::Output),
    (&["at_ns", "link_layer"], Content::Output),
    (&["$schema", "title", "definitions"], Content::Output),
    (&["simulated", "entries"], Content::Output),
    (&["simulated", "operation"], Content::Output),
    (&["passed", "totals", "cases"], Content::Output),
    (&["name", "statement"], Content::Output),
];

/// What a file seems to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// A scenario, or an attempt at one.
    Scenario,
    /// The results of a search.
    Results,
    /// Something else that verbsim writes, such as a report or the schema.
    Output,
    /// Anything else, or it is not a regular file that can be read.
    Unknown,
}

impl Content {
    /// Looks into a file. A pipe or a device is left alone.
    pub fn of(path: &Path) -> Self {
        let mut bytes = Vec::new();
        let mut read = |file: File| file.take(limits::FILE_BYTES).read_to_end(&mut bytes);
        if !path.is_file() || File::open(path).and_then(&mut read).is_err() {
            return Self::Unknown;
        }
        if STARTS.iter().any(|start| bytes.starts_with(start)) {
            return Self::Output;
        }
        // Only ASCII matters here, and that is the same in every encoding once the rest is gone.
        bytes.retain(|byte| (1..0x80).contains(byte));
        bytes.make_ascii_lowercase();
        let text = String::from_utf8_lossy(&bytes);
        let keys = first_keys(&text);
        let known = SIGNATURES.iter().find(|(all, _)| all.iter().all(|key| keys.contains(*key)));
        let mentions = |key: &str| {
            let mut rests = text.split(key).skip(1);
            rests.any(|rest| rest.trim_start_matches(['"', '\'', ' ']).starts_with(':'))
        };
        let has_keys = || ["hosts", "workloads"].into_iter().any(mentions);
        match known {
            Some((_, content)) => *content,
            None if text.contains('{') && (Self::is_json(path) || has_keys()) => Self::Scenario,
            None => Self::Unknown,
        }
    }

    /// Whether the name ends in `.json` or `.jsonc`.
    pub fn is_json(path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        extension == "json" || extension == "jsonc"
    }
}

/// The keys of the first object, as far as it can be read.
fn first_keys(text: &str) -> BTreeSet<String> {
    let (mut keys, mut depth, mut last) = (BTreeSet::new(), 0_usize, None);
    for (token, _) in tokens(text).take(4 * limits::VALUES) {
        match token {
            Token::OpenBrace => depth += 1,
            Token::CloseBrace if depth <= 1 => break,
            Token::CloseBrace => depth -= 1,
            Token::String(key) if depth == 1 => last = Some(key),
            Token::Colon => keys.extend(last.take().map(String::from)),
            _ => last = None,
        }
    }
    keys
}
