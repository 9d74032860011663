//! From text to JSON, with comments and trailing commas.

use std::collections::BTreeSet;

use jsonc_parser::ast::Value;
use jsonc_parser::errors::ParseError;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions};

use super::error::{Problem, Result};
use super::node::Node;
use super::units::COMMA;
use crate::limits;

pub(super) fn parse(text: &str) -> Result<Value<'_>> {
    check_limits(text)?;
    parse_within_limits(text)
}

fn parse_within_limits(text: &str) -> Result<Value<'_>> {
    // With commas optional, `[1 000]` would quietly be two numbers.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options);
    parsed.map_err(|error| explain(text, &error))?.value.ok_or_else(|| Problem {
        offset: 0,
        message: "the file is empty; a scenario needs \"hosts\" and \"workloads\"".into(),
    })
}

/// Puts `True`, `FALSE` and `Null` in lower case, where they are values. No byte moves.
pub(super) fn lower_literals(text: &mut str) {
    let mut done = 0;
    loop {
        let mut scanner = Scanner::new(&text[done..], &ScannerOptions::default());
        while scanner.scan().is_ok_and(|it| !matches!(it, None | Some(Token::Word(_)))) {}
        let start = done + scanner.token_start();
        let Some(rest) = text.get(start..) else { return };
        let after = rest.trim_start_matches(|c: char| c.is_alphanumeric() || "_-$".contains(c));
        let word = &rest[..rest.len() - after.len()];
        if word.is_empty() {
            return;
        }
        done = start + word.len();
        let is_literal = ["true", "false", "null"].iter().any(|it| it.eq_ignore_ascii_case(word));
        if is_literal && !after.trim_start().starts_with(':') {
            text[start..done].make_ascii_lowercase();
        }
    }
}

/// The text with spaces for its comments and trailing commas, so that serde reads it and counts
/// the same lines. Mistakes of syntax are left for serde to report.
pub(super) fn standard(text: &str) -> Result<String> {
    check_limits(text)?;
    if let Ok(root) = parse_within_limits(text) {
        refuse_repeated_keys(Node::new("file", &root), str::to_owned)?;
    }
    let (mut blanks, mut comma) = (Vec::new(), None);
    for (token, place) in tokens(text) {
        match token {
            Token::CommentLine(_) | Token::CommentBlock(_) => blanks.push(place),
            Token::CloseBrace | Token::CloseBracket => blanks.extend(comma.take()),
            _ => comma = (token == Token::Comma).then_some(place),
        }
    }
    let mut bytes = Vec::from(text);
    for index in blanks.into_iter().flatten() {
        if bytes[index] != b'\n' {
            bytes[index] = b' ';
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Refuses two keys of one object, at any depth, that have the same `identity`.
pub(super) fn refuse_repeated_keys(node: Node<'_>, identity: fn(&str) -> String) -> Result<()> {
    let mut seen = BTreeSet::new();
    if node.is_list() {
        return node.list()?.into_iter().try_for_each(|item| refuse_repeated_keys(item, identity));
    }
    for entry in if node.is_object() { node.entries()? } else { Vec::new() } {
        if !seen.insert(identity(entry.key())) {
            return Err(entry.repeated());
        }
        refuse_repeated_keys(entry.value(), identity)?;
    }
    Ok(())
}

/// The tokens up to the first that is wrong, each with its bytes' range.
pub(super) fn tokens(text: &str) -> impl Iterator<Item = (Token<'_>, std::ops::Range<usize>)> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    std::iter::from_fn(move || {
        Some((scanner.scan().ok()??, scanner.token_start()..scanner.token_end()))
    })
}

/// A tree takes many times the memory of its text, so this comes before one is built.
fn check_limits(text: &str) -> Result<()> {
    let (mut depth, mut values) = (0_usize, 0);
    for (token, place) in tokens(text) {
        match token {
            Token::OpenBrace | Token::OpenBracket => (depth, values) = (depth + 1, values + 1),
            Token::CloseBrace | Token::CloseBracket => depth = depth.saturating_sub(1),
            Token::Comma | Token::Colon => {}
            _ => values += 1,
        }
        let message = if depth > limits::NESTING {
            format!("this is over the limit of {} levels of nesting", limits::NESTING)
        } else if values > limits::VALUES {
            format!("this is over the limit of {} keys, values and comments", limits::VALUES)
        } else {
            continue;
        };
        return Err(Problem { offset: place.start, message });
    }
    Ok(())
}

fn explain(text: &str, error: &ParseError) -> Problem {
    let offset = error.range().start;
    let (head, tail) = text.split_at_checked(offset).unwrap_or((text, ""));
    if let Some(offset) = decimal_comma(text, head) {
        return Problem { offset, message: format!("this number {COMMA}") };
    }
    let advice = match tail.chars().next() {
        Some('“' | '”' | '‘' | '’') => "; use straight quotes",
        Some('`') => "; leave out the Markdown fence",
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
