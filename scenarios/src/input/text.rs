//! From a file to its text, however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use super::error::{InputError, Problem, Result};
use super::syntax;
use crate::limits;

/// Reads no more of a file than it takes to see that it is too large.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A file that verbsim wrote, and that an editor may have saved since.
pub(crate) struct Stored {
    pub origin: String,
    /// As JSON that serde reads.
    text: String,
}

impl Stored {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let origin = path.display().to_string();
        let bytes =
            read(path).map_err(|why| InputError::new(&origin, format!("cannot read it: {why}")))?;
        Self::new(origin, &bytes)
    }

    pub fn new(origin: String, bytes: &[u8]) -> Result<Self, InputError> {
        let text = decode(&origin, bytes)?;
        let text = syntax::standard(&text).map_err(|it| InputError::at(&origin, &text, it))?;
        Ok(Self { origin, text })
    }

    /// If it holds no `T`, the error says that it is not `what`.
    pub fn parse<T: DeserializeOwned>(&self, what: &str) -> Result<T, InputError> {
        serde_json::from_str(&self.text)
            .map_err(|why| self.error(format!("this is not {what}: {why}")))
    }

    pub fn error(&self, message: impl Into<String>) -> InputError {
        InputError::new(&self.origin, message)
    }
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark. Every line ending becomes `\n`.
pub(super) fn decode(origin: &str, bytes: &[u8]) -> Result<String, InputError> {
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
