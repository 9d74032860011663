//! Keeping names and programs' output from steering a terminal, or spoiling a document.

use unicode_width::UnicodeWidthStr;

/// The text on one line, with a space for each character that is not text: control characters,
/// those that change the direction of writing, and those that XML cannot hold.
pub fn printable(text: &str) -> String {
    text.replace(is_unprintable, " ")
}

/// As [`printable`], but lines stay apart.
pub fn printable_lines(text: &str) -> String {
    text.replace(|c| c != '\n' && is_unprintable(c), " ")
}

/// As [`printable`], for a line that a program printed. Its tabs stay, and its colours go.
pub fn printable_output(line: &str) -> String {
    let mut pieces = line.trim_end_matches('\r').split("\x1b[");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| {
        let past_parameters = piece.trim_start_matches(|c| matches!(c, ' '..='?'));
        past_parameters.strip_prefix(|c| matches!(c, '@'..='~')).unwrap_or(piece)
    });
    let plain: String = std::iter::once(first).chain(rest).collect();
    plain.replace(|c| c != '\t' && is_unprintable(c), " ")
}

fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FFFE}' | '\u{FFFF}')
}

/// At most `most` characters, of which the last shows that some are missing.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most.saturating_sub(1)).chain(['…']).collect(),
        None => text.into(),
    }
}

/// Exactly `cells` wide on a terminal, of which the last is blank.
pub(crate) fn fitted(text: &str, cells: usize) -> String {
    let shorter = (1..=cells).rev().map(|most| shortened(text, most));
    let mut tries = std::iter::once(text.to_owned()).chain(shorter);
    let text = tries.find(|it| it.width() < cells).unwrap_or_default();
    format!("{text}{}", " ".repeat(cells - text.width()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_character_takes_two_cells() {
        let names = ["host1", "東京", "東京の計算機", "e\u{301}", "eight888"];
        let expected = ["host1   ", "東京    ", "東京の… ", "e\u{301}       ", "eight8… "];
        assert_eq!(names.map(|name| fitted(name, 8)), expected);
    }

    #[test]
    fn only_text_is_left() {
        assert_eq!(printable("é\n\x1b]0;x\x07\u{9b}\u{202e}\u{ffff}中"), "é  ]0;x    中");
        assert_eq!(printable_lines("a\r\nb"), "a \nb");
        assert_eq!(printable_output("\x1b[1;31mred\x1b[0m\tx\x08\x1b[\r"), "red\tx ");
    }
}
