//! Keeping names and programs' output from steering a terminal, or spoiling a document.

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
pub(crate) fn printable_output(line: &str) -> String {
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
pub(super) fn shortened(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most.saturating_sub(1)).chain(['…']).collect(),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_is_left() {
        assert_eq!(printable("é\n\x1b]0;x\x07\u{9b}\u{202e}\u{ffff}中"), "é  ]0;x    中");
        assert_eq!(printable_lines("a\r\nb"), "a \nb");
        assert_eq!(printable_output("\x1b[1;31mred\x1b[0m\tx\x08\x1b[\r"), "red\tx ");
    }
}
