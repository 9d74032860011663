//! What to say about a word that is not one of the choices.

use unicode_normalization::UnicodeNormalization;

/// The most choices worth listing.
const LISTED: usize = 20;

/// The most bytes in a word worth comparing. The cost is its square, for each of the choices.
const COMPARED: usize = 100;

/// A user's text as a message shows it: quoted, escaped, and cut short.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// A message for a `word` that is no known `thing`.
pub(crate) fn unknown<S: AsRef<str>>(
    thing: &str,
    word: &str,
    choices: impl IntoIterator<Item = S>,
) -> String {
    format!("unknown {thing} {}; {}", quote(word), advice(word, choices))
}

/// The likeliest choice, or else a list of them.
pub(crate) fn advice<S: AsRef<str>>(word: &str, choices: impl IntoIterator<Item = S>) -> String {
    let choices: Vec<S> = choices.into_iter().collect();
    let choices = || choices.iter().map(S::as_ref);
    if let Some(twin) = choices().find(|it| *it != word && it.nfc().eq(word.nfc())) {
        let twin = quote(twin);
        return format!("{twin} looks the same, but its accents are encoded differently; copy it");
    }
    closest(word, choices()).map_or_else(
        || {
            let listed = choices().take(LISTED).collect::<Vec<_>>().join(", ");
            let more = if choices().len() > LISTED { ", ..." } else { "" };
            format!("use one of: {listed}{more}")
        },
        |choice| format!("did you mean {}?", quote(choice)),
    )
}

/// The choice that `word` is likeliest to be a slip for.
pub(super) fn closest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let letters = word.chars().count();
    let allowed = (letters / 3).clamp(1, 6);
    choices
        .filter(|choice| {
            word.len() <= COMPARED && choice.chars().count().abs_diff(letters) <= allowed
        })
        .map(|choice| (strsim::osa_distance(&word, &choice.to_lowercase()), choice))
        // Any one letter is one slip from any other, which says nothing.
        .filter(|(distance, _)| *distance <= allowed && *distance < letters)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, choice)| choice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accents_lead_to_no_unrelated_name() {
        assert!(advice("\u{E9}", ["b", "e\u{301}"]).contains("accents are encoded differently"));
        assert_eq!(advice("\u{E9}", ["a", "b"]), "use one of: a, b");
    }
}
