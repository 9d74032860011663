//! Small crates that break each rule, and some that only seem to.

use crate::rules::Crate;

const TWO_LAYERS: &str = "mod low;\n\nmod high;\n\npub use high::{Top, inner::Deep as Renamed};";

fn breaches(files: &[(&str, &str)]) -> Vec<String> {
    let sources = files.iter().map(|(path, text)| (path.to_string(), text.to_string()));
    Crate::new(&sources.collect()).breaches()
}

#[test]
fn an_upward_import_is_named_with_its_file_and_line() {
    let found = breaches(&[("lib.rs", TWO_LAYERS), ("low.rs", "\nuse crate::high::Top;")]);
    assert_eq!(found, ["low.rs:2: `crate::high::Top` points upward, from `low` to `high`"]);
}

#[test]
fn no_spelling_hides_an_upward_import() {
    let spellings = [
        ("low.rs", "use super::high::Top;"),
        ("low.rs", "use crate::{low::{a, b}, high::{self}};"),
        ("low.rs", "use crate::Top;"),
        ("low.rs", "use crate::Renamed as Again;"),
        ("low.rs", "use crate::*;"),
        ("low.rs", "fn f() -> u8 { crate::high::f::<u8>() }"),
        ("low.rs", "macro_rules! m { () => { $crate::Top } }"),
        ("low.rs", "mod inner { use super::super::Top; }"),
        ("low.rs", "#[cfg(test)] fn f() {} #[cfg(not(test))] use crate::Top;"),
        ("low/mod.rs", "use super::Top;"),
        ("low/a/b.rs", "use super::super::super::Top;"),
    ];
    for file in spellings {
        assert_eq!(breaches(&[("lib.rs", TWO_LAYERS), file]).len(), 1, "{file:?}");
    }
    let glob = ("lib.rs", "mod low;\n\nmod high;\npub use self::high::*;");
    let files = [glob, ("high/a.rs", "pub struct Top;"), ("low.rs", "use crate::Top;")];
    assert_eq!(breaches(&files).len(), 1);
}

#[test]
fn downward_imports_comments_and_test_code_are_free() {
    let free = [
        ("high.rs", "use crate::low::Bottom;"),
        ("low.rs", "/// [`crate::Top`]\nconst TEXT: &str = \"crate::high\"; // crate::high"),
        ("low.rs", "#[cfg(test)]\nmod tests { use crate::Top; }"),
        ("low.rs", "pub(crate) fn f(_: crate::DefinedAtTheRoot) {}"),
        ("low/a.rs", "use super::high;"),
    ];
    for file in free {
        assert_eq!(breaches(&[("lib.rs", TWO_LAYERS), file]), [""; 0], "{file:?}");
    }
    let tests = [("low/mod.rs", "#[cfg(test)] mod tests;"), ("low/tests/a.rs", "use crate::Top;")];
    assert_eq!(breaches(&[("lib.rs", TWO_LAYERS), tests[0], tests[1]]), [""; 0]);
}

#[test]
fn a_layer_may_name_itself_until_a_circle_closes() {
    let root = ("main.rs", "mod a;\n#[cfg(unix)]\nmod b;\nmod c;");
    let open = [root, ("a.rs", "use crate::b;"), ("b.rs", "use crate::c;")];
    assert_eq!(breaches(&open), [""; 0]);
    let found = breaches(&[&open[..], &[("c.rs", "use crate::a::A;")]].concat());
    assert_eq!(found.len(), 3);
    assert_eq!(found[2], "c.rs:1: `crate::a::A` closes a circle of `c` and `a`");
}

#[test]
fn modules_under_one_condition_keep_their_layers() {
    let root =
        "cfg_if::cfg_if! { if #[cfg(unix)] {\nmod low;\n\nmod high;\npub use high::Top;\n} }";
    let found = breaches(&[("lib.rs", root), ("low.rs", "use crate::Top;")]);
    assert_eq!(found, ["low.rs:1: `crate::Top` points upward, from `low` to `high`"]);
}

#[test]
fn a_module_must_be_listed() {
    let found = breaches(&[("lib.rs", "modules!(a);"), ("a.rs", "")]);
    assert_eq!(found, ["a.rs: lib.rs has no `mod` for it"]);
}

#[test]
fn a_type_has_methods_in_at_most_six_files() {
    let spread = |count: usize, text: &str| {
        let paths: Vec<_> = (0..count).map(|number| format!("a/{number}.rs")).collect();
        let mut files = vec![("lib.rs", "mod a;"), ("a/mod.rs", "struct Core;")];
        files.extend(paths.iter().map(|path| (&**path, text)));
        breaches(&files)
    };
    let inherent = "#[inline] impl<F: Fn() -> u8> super::Core<F> where F: Send {}";
    assert_eq!(spread(6, inherent), [""; 0]);
    assert!(spread(7, inherent)[0].starts_with("a/mod.rs: `Core` has methods in 7 files: a/0.rs"));
    assert_eq!(spread(7, "impl Drop for Core {} fn f() -> impl Core {}"), [""; 0]);
    assert_eq!(spread(7, "struct Core; impl Core {}"), [""; 0]);
}
