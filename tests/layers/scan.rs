//! Reads from one source file what the rules need: its paths, its definitions and its `impl`s.
//!
//! It works on tokens, so it sees into macros too. It passes over test code.

use std::collections::BTreeSet;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path that starts at the crate's root, however it was written.
pub struct Import {
    pub line: usize,
    /// The module that has it.
    pub from: Vec<String>,
    pub path: Vec<String>,
}

#[derive(Default)]
pub struct Scan {
    pub imports: Vec<Import>,
    /// The names of the items that it defines.
    pub items: BTreeSet<String>,
    /// The types that it gives inherent methods.
    pub impls: BTreeSet<String>,
    /// The modules that it declares, each with its line.
    pub modules: Vec<(String, usize)>,
    /// The modules that it declares only for tests, as paths from the root.
    pub test_modules: Vec<Vec<String>>,
    /// What its own `use` items bring in: each name, or `*`, with the first word of its path.
    pub uses: Vec<(String, String)>,
}

const DEFINING: [&str; 8] = ["struct", "enum", "union", "type", "trait", "fn", "const", "static"];

impl Scan {
    /// `module` is the file's path from the crate's root.
    pub fn of(text: &str, module: &[String]) -> Self {
        let mut scan = Self::default();
        scan.walk(text.parse().expect("the source is Rust"), module, true);
        scan
    }

    fn walk(&mut self, stream: TokenStream, module: &[String], is_outermost: bool) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut at = 0;
        while at < tokens.len() {
            let rest = &tokens[at..];
            let (word, next) = (text(rest, 0), text(rest, 1));
            let inner = || [module, std::slice::from_ref(&next)].concat();
            let starts_item = || {
                let before = at.checked_sub(1).map(|at| &tokens[at]);
                before.is_none_or(|it| matches!(it, TokenTree::Group(_)) || it.to_string() == ";")
            };
            at += match (&*word, rest) {
                ("#", [_, TokenTree::Group(attribute), ..]) if marks_test(&attribute.stream()) => {
                    let item = &rest[..=rest.iter().position(ends_item).unwrap_or(1)];
                    let name = (1..item.len()).find(|at| text(item, at - 1) == "mod");
                    self.test_modules.extend(name.map(|at| [module, &[text(item, at)]].concat()));
                    item.len()
                }
                ("cfg_if", [_, _, TokenTree::Group(arms), ..]) if next == "!" => {
                    for token in arms.stream() {
                        if let TokenTree::Group(arm) = token {
                            self.walk(arm.stream(), module, is_outermost);
                        }
                    }
                    3
                }
                ("mod", [keyword, _, body, ..]) => {
                    self.modules.extend(is_outermost.then(|| (next.clone(), line(keyword))));
                    if let TokenTree::Group(body) = body {
                        self.walk(body.stream(), &inner(), false);
                    }
                    3
                }
                ("use", _) if is_outermost && module.is_empty() && next != "<" => {
                    let (paths, len) = paths(&rest[1..]);
                    for (path, name) in paths {
                        let mut words =
                            path.into_iter().skip_while(|it| it == "crate" || it == "self");
                        self.uses.extend(words.next().map(|first| (name, first)));
                    }
                    1 + len
                }
                ("crate" | "super", [first, ..]) if next == ":" => {
                    let (paths, len) = paths(rest);
                    self.imports.extend(paths.iter().map(|(path, _)| Import {
                        line: line(first),
                        from: module.into(),
                        path: absolute(module, path),
                    }));
                    len
                }
                ("impl", _) if starts_item() => {
                    self.impls.extend(inherent_type(&rest[1..]));
                    1
                }
                (_, [TokenTree::Group(group), ..]) => {
                    self.walk(group.stream(), module, false);
                    1
                }
                _ => {
                    self.items.extend(DEFINING.contains(&&*word).then_some(next));
                    1
                }
            };
        }
    }
}

/// A word or a sign. A group has no text.
fn text(tokens: &[TokenTree], at: usize) -> String {
    match tokens.get(at) {
        Some(TokenTree::Group(_)) | None => String::new(),
        Some(token) => token.to_string(),
    }
}

fn line(token: &TokenTree) -> usize {
    token.span().start().line
}

fn marks_test(attribute: &TokenStream) -> bool {
    let text = attribute.to_string().replace(' ', "");
    ["test", "cfg(test)", "cfg(doctest)"].contains(&&*text) || text.starts_with("cfg(all(test,")
}

fn ends_item(token: &TokenTree) -> bool {
    match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        other => other.to_string() == ";",
    }
}

/// The paths of the `use` tree that the tokens start with, each with the name that it binds, and
/// how many tokens the tree has.
fn paths(tokens: &[TokenTree]) -> (Vec<(Vec<String>, String)>, usize) {
    let (mut path, mut at) = (Vec::new(), 0);
    while let Some(token) = tokens.get(at) {
        if let TokenTree::Group(group) = token {
            let inner: Vec<_> = group.stream().into_iter().collect();
            let branches = inner.split(|it| it.to_string() == ",").filter(|it| !it.is_empty());
            let leaves = branches.flat_map(|branch| paths(branch).0);
            let whole = leaves.map(|(rest, name)| ([&path[..], &rest].concat(), name));
            return (whole.collect(), at + 1);
        }
        path.push(token.to_string());
        at += 1;
        if text(tokens, at) != ":" || text(tokens, at + 1) != ":" {
            break;
        }
        at += 2;
    }
    let alias = (text(tokens, at) == "as").then(|| text(tokens, at + 1));
    let name = alias.or(path.last().cloned()).unwrap_or_default();
    (vec![(path, name)], at)
}

fn absolute(module: &[String], path: &[String]) -> Vec<String> {
    match path {
        [first, rest @ ..] if first == "crate" => rest.into(),
        [first, rest @ ..] if first == "super" => {
            absolute(&module[..module.len().saturating_sub(1)], rest)
        }
        _ => [module, path].concat(),
    }
}

/// The type in the header that follows `impl`, unless that is for a trait or for a macro's argument.
fn inherent_type(tokens: &[TokenTree]) -> Option<String> {
    let header = &tokens[..tokens.iter().position(ends_item)?];
    let (mut depth, mut name) = (0, None);
    for (at, token) in header.iter().enumerate() {
        match &*token.to_string() {
            "<" => depth += 1,
            ">" if text(header, at.wrapping_sub(1)) != "-" => depth -= 1,
            _ if depth > 0 => {}
            "for" | "$" => return None,
            "where" => break,
            word if matches!(token, TokenTree::Ident(_)) => name = Some(word.into()),
            _ => {}
        }
    }
    name
}
