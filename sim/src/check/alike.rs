//! Folds the like lines of a hang's report into one, so that none need be left out.

use std::collections::{BTreeMap, BTreeSet};

/// Fewer than this read better one by one.
const LEAST_GROUP: usize = 4;
/// Texts that differ only in their numbers are kept apart while there are no more than this.
const MOST_VARIANTS: usize = 3;

/// Things of which the same can be said.
pub(super) struct Group<T> {
    pub members: Vec<T>,
    /// What is said of them, with `N` for each number that differs among them.
    pub text: String,
}

/// Groups things that are of one kind and whose texts are alike, in the order of their first members.
/// A thing that is like too few others is a group by itself.
pub(super) fn group<T, K: Ord>(things: Vec<(T, String)>, kind: impl Fn(&T) -> K) -> Vec<Group<T>> {
    let text = |index: usize| things[index].1.as_str();
    let mut sets = Vec::new();
    for alike in partition(0..things.len(), |at| (kind(&things[at].0), shape(text(at)))) {
        let variants = partition(alike.iter().copied(), text);
        for set in if variants.len() <= MOST_VARIANTS { variants } else { vec![alike] } {
            match set.len() {
                LEAST_GROUP.. => sets.push(set),
                _ => sets.extend(set.into_iter().map(|index| vec![index])),
            }
        }
    }
    sets.sort_by_key(|set| set[0]);
    let mut things: Vec<_> = things.into_iter().map(Some).collect();
    let gather = |set: Vec<usize>| {
        let (members, texts): (_, Vec<_>) = set.iter().filter_map(|at| things[*at].take()).unzip();
        Group { members, text: common(&texts) }
    };
    sets.into_iter().map(gather).collect()
}

fn partition<K: Ord>(
    indices: impl Iterator<Item = usize>,
    key: impl Fn(usize) -> K,
) -> Vec<Vec<usize>> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    indices.for_each(|index| sets.entry(key(index)).or_default().push(index));
    sets.into_values().collect()
}

/// A text's words, and each character between them.
pub(crate) fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let first = rest.chars().next()?.len_utf8();
        let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let token;
        (token, rest) = rest.split_at(word.max(first));
        Some(token)
    })
}

/// A text without its numbers. Zeros stay, since a CQ that holds completions is unlike an empty one.
fn shape(text: &str) -> Vec<Option<&str>> {
    let is_number = |token: &str| token.starts_with(|c: char| c.is_ascii_digit()) && token != "0";
    tokens(text).map(|token| (!is_number(token)).then_some(token)).collect()
}

/// What texts of one shape have in common.
fn common(texts: &[String]) -> String {
    let mut common: Vec<_> = tokens(&texts[0]).collect();
    for text in &texts[1..] {
        let differing = common.iter_mut().zip(tokens(text)).filter(|(ours, its)| *ours != its);
        differing.for_each(|(ours, _)| *ours = "N");
    }
    common.concat()
}

/// Names numbered things, with each run of neighbours as a range: `a, c to f and h`.
pub(super) fn ranges<'a>(numbers: &BTreeSet<u32>, name: impl Fn(u32) -> &'a str) -> String {
    const MOST_PARTS: usize = 6;
    let numbers = Vec::from_iter(numbers.iter().copied());
    let runs = numbers.chunk_by(|one, next| one + 1 == *next);
    let runs: Vec<_> =
        runs.flat_map(|run| run.chunks(if run.len() < 3 { 1 } else { run.len() })).collect();
    let (named, others) = runs.split_at(runs.len().min(MOST_PARTS));
    let part = |run: &&[u32]| match **run {
        [first, .., last] => format!("{} to {}", name(first), name(last)),
        _ => name(run[0]).into(),
    };
    let mut parts: Vec<_> = named.iter().map(part).collect();
    let others: usize = others.iter().map(|run| run.len()).sum();
    parts.extend((others > 0).then(|| format!("{others} more")));
    match parts.split_last() {
        Some((last, before @ [_, ..])) => format!("{} and {last}", before.join(", ")),
        _ => parts.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(texts: impl IntoIterator<Item = String>) -> Vec<String> {
        let groups = group(texts.into_iter().map(|text| ((), text)).collect(), |()| ());
        groups.iter().map(|group| format!("{}: {}", group.members.len(), group.text)).collect()
    }

    #[test]
    fn numbers_that_differ_are_masked_and_a_zero_is_unlike_the_rest() {
        let texts = (1..=9).map(|cq| format!("CQ {cq} of 7 holds {}", u8::from(cq == 5)));
        assert_eq!(folded(texts), ["8: CQ N of 7 holds 0", "1: CQ 5 of 7 holds 1"]);
    }

    #[test]
    fn one_odd_number_among_equal_ones_is_shown() {
        let texts = (0..9).map(|index| format!("reads {}", if index == 8 { 4 } else { 3 }));
        assert_eq!(folded(texts), ["8: reads 3", "1: reads 4"]);
    }

    #[test]
    fn neighbours_are_named_as_ranges() {
        let of = |numbers: &[u32]| {
            let name = |at: u32| &"abcdefghijklmnopqrstuvwxyz"[at as usize..=at as usize];
            ranges(&numbers.iter().copied().collect(), name)
        };
        assert_eq!(of(&[0, 1, 2]), "a to c");
        assert_eq!(of(&[0, 1, 3, 4, 5, 7]), "a, b, d to f and h");
        assert_eq!(of(&[0, 2, 4, 6, 8, 10, 12, 13, 14]), "a, c, e, g, i, k and 3 more");
    }
}
