//! Telling whether two messages are about the same failure.

/// The first line of a message, with `#` for each number or list of numbers. Times, addresses and
/// queue pair numbers differ between runs that fail in the same way; names such as `host2` stay.
pub fn gist(message: &str) -> String {
    const LONGEST: usize = 200;
    let mut gist = String::new();
    for token in crate::check::tokens(message.trim().lines().next().unwrap_or_default()) {
        let is_time_unit = ["ns", "us", "µs", "ms", "s"].contains(&token) && gist.ends_with("# ");
        let is_number = token.starts_with(|c: char| c.is_ascii_digit())
            || token.chars().all(|c| c.is_ascii_hexdigit())
                && token.contains(char::is_numeric)
                && token.len() >= 4;
        if is_number || is_time_unit {
            let before = gist.trim_end_matches([' ', ',', '.', ':', '-']);
            match before.ends_with('#') {
                true => gist.truncate(before.len()),
                false => gist.push('#'),
            }
        } else {
            gist.push_str(token);
        }
    }
    gist.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use super::gist;

    #[test]
    fn numbers_go_and_names_stay() {
        assert_eq!(gist("QP 0x12 on host2 at 1.5ms\nmore"), "QP # on host2 at #");
        assert_eq!(gist("got [1, 2, 3] at fe0012a8, 12 µs in"), "got [#] at # in");
        assert_eq!(gist("a bad face\u{1b}[0m"), "a bad face [#");
        assert_eq!(gist(""), "");
    }
}
