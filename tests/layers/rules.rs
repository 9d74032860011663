//! Holds one crate to the rules.

use std::collections::{BTreeMap, BTreeSet};

use crate::scan::{Import, Scan};

/// The most files in which one type may have inherent methods.
const MOST_FILES: usize = 6;

struct File {
    /// From the crate's `src`.
    path: String,
    module: Vec<String>,
    scan: Scan,
}

pub struct Crate {
    root: File,
    files: Vec<File>,
    /// The layer of each top-level module, from the lowest.
    layers: BTreeMap<String, usize>,
}

/// An import from one top-level module into another.
struct Edge<'a> {
    from: &'a str,
    to: &'a str,
    /// The file, the line and the path.
    place: String,
}

impl Crate {
    /// Takes the text of each file, by its path from `src`.
    pub fn new(sources: &BTreeMap<String, String>) -> Self {
        let root = if sources.contains_key("lib.rs") { "lib.rs" } else { "main.rs" };
        let read = |path: &str, module: Vec<String>| File {
            scan: Scan::of(&sources[path], &module),
            path: path.into(),
            module,
        };
        let others = sources.keys().filter(|path| !["lib.rs", "main.rs"].contains(&path.as_str()));
        let mut files: Vec<_> = others.map(|path| read(path, module_of(path))).collect();
        let (text, root) = (&sources[root], read(root, Vec::new()));
        let for_tests = files.iter().chain([&root]).flat_map(|it| it.scan.test_modules.clone());
        let for_tests: Vec<_> = for_tests.collect();
        files.retain(|file| !for_tests.iter().any(|module| file.module.starts_with(module)));
        let blanks_before = |line| text.lines().take(line).filter(|it| it.is_empty()).count();
        let layers = root.scan.modules.iter().map(|(name, at)| (name.clone(), blanks_before(*at)));
        Self { layers: layers.collect(), root, files }
    }

    /// A sentence for each breach, which starts with a file.
    pub fn breaches(&self) -> Vec<String> {
        let mut breaches = Vec::new();
        let mut edges = Vec::new();
        for file in self.files.iter().chain([&self.root]) {
            if file.module.first().is_some_and(|top| !self.layers.contains_key(top)) {
                breaches.push(format!("{}: {} has no `mod` for it", file.path, self.root.path));
                continue;
            }
            for Import { line, from, path } in &file.scan.imports {
                let (Some(from), Some(name)) = (from.first(), path.first()) else { continue };
                let place = format!("{}:{line}: `crate::{}`", file.path, path.join("::"));
                if name == "*" {
                    breaches.push(format!("{place} hides which modules `{from}` names"));
                } else if let Some(to) = self.owner(name).filter(|to| to != from) {
                    edges.push(Edge { from, to, place });
                }
            }
        }
        breaches.extend(edges.iter().filter_map(|edge| self.judge(edge, &edges)));
        breaches.extend(self.scattered_types());
        breaches
    }

    /// The top-level module behind a name at the root. What the root itself defines has none.
    fn owner<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let defines = |module: &String| {
            let mut files = self.files.iter().filter(|file| file.module[0] == *module);
            files.any(|file| file.scan.items.contains(name))
        };
        let uses = || self.root.scan.uses.iter();
        let named = uses().find(|(bound, _)| bound == name);
        let through_glob = || uses().find(|(bound, module)| bound == "*" && defines(module));
        let exporter = named.or_else(through_glob).map(|(_, module)| &**module);
        [name].into_iter().chain(exporter).find(|module| self.layers.contains_key(*module))
    }

    fn judge(&self, Edge { from, to, place }: &Edge<'_>, all: &[Edge<'_>]) -> Option<String> {
        if self.layers[*to] > self.layers[*from] {
            return Some(format!("{place} points upward, from `{from}` to `{to}`"));
        }
        // A circle that leaves the layer has an edge that points upward, and is told by that.
        let is_level = |edge: &&Edge<'_>| self.layers[edge.from] == self.layers[edge.to];
        let (mut reached, mut pending) = (BTreeSet::new(), vec![*to]);
        while let Some(module) = pending.pop() {
            let onward = all.iter().filter(is_level).filter(|edge| edge.from == module);
            pending.extend(onward.map(|edge| edge.to).filter(|next| reached.insert(*next)));
        }
        reached.contains(from).then(|| format!("{place} closes a circle of `{from}` and `{to}`"))
    }

    fn scattered_types(&self) -> Vec<String> {
        let all = || self.files.iter().chain([&self.root]);
        let mut spread = BTreeMap::<_, Vec<&str>>::new();
        for file in all() {
            for name in &file.scan.impls {
                // Of types that share a name, it means the nearest.
                let nearness = |other: &&File| {
                    let shared = file.module.iter().zip(&other.module).take_while(|(a, b)| a == b);
                    (other.path == file.path, shared.count())
                };
                let home = all().filter(|it| it.scan.items.contains(name)).max_by_key(nearness);
                spread.entry((home.map(|it| &it.path), name)).or_default().push(&file.path);
            }
        }
        spread.retain(|_, files| files.len() > MOST_FILES);
        let tell = |((home, name), files): ((Option<&String>, _), Vec<&str>)| {
            let (home, count) = (home.map_or(files[0], |it| it), files.len());
            format!("{home}: `{name}` has methods in {count} files: {}", files.join(", "))
        };
        spread.into_iter().map(tell).collect()
    }
}

fn module_of(path: &str) -> Vec<String> {
    path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').map(Into::into).collect()
}
