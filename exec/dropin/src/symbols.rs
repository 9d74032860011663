//! The versioned symbols that the library exports. The build script links it by these lists.

const LISTS: [&str; 2] =
    [include_str!("../symbols/ibverbs.txt"), include_str!("../symbols/rdmacm.txt")];

/// Each version node with each of its symbols. A symbol's first node is its default.
pub fn versioned() -> Vec<(&'static str, &'static str)> {
    let lines = LISTS.iter().flat_map(|list| list.lines()).filter(|line| !line.starts_with('#'));
    let (patterns, mut all): (Vec<_>, Vec<_>) =
        lines.filter_map(|line| line.split_once(' ')).partition(|(node, _)| node.ends_with('*'));
    let mut nodes: Vec<_> = all.iter().map(|(node, _)| *node).collect();
    nodes.dedup();
    for (pattern, symbol) in patterns {
        let matching = nodes.iter().filter(|node| node.starts_with(pattern.trim_end_matches('*')));
        all.extend(matching.map(|node| (*node, symbol)));
    }
    all
}
