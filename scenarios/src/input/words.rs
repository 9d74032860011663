//! Splitting a command into words, as a shell would, but expanding nothing.

/// The words of a command. What only a shell could carry out is refused. shlex would pass `|` on as
/// a word, and drop all that follows a `#`.
pub(super) fn split(command: &str) -> Result<Vec<String>, String> {
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let mut rest = command.chars().peekable();
    while let Some(c) = rest.next() {
        match c {
            ' ' | '\t' | '\n' => words.extend(word.take()),
            '|' | '&' | ';' | '<' | '>' | '`' => {
                let operator: String = [Some(c), rest.next_if_eq(&c)].iter().flatten().collect();
                return Err(format!(
                    "has an unquoted {operator}, but no shell runs it; write sh -c '...'"
                ));
            }
            '\\' => match rest.next().ok_or("ends with a backslash")? {
                '\n' => {}
                escaped => word.get_or_insert_default().push(escaped),
            },
            '\'' | '"' => {
                let word = word.get_or_insert_default();
                loop {
                    match rest.next().ok_or_else(|| format!("has a {c} that is never closed"))? {
                        end if end == c => break,
                        '\\' if c == '"' => {
                            word.push(rest.next_if(|next| "\"\\$`".contains(*next)).unwrap_or('\\'))
                        }
                        other => word.push(other),
                    }
                }
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    Ok(words)
}

/// The name and value, if the word is `NAME=VALUE`.
pub(super) fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    (starts_well && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        .then(|| (name.into(), value.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_work_as_in_a_posix_shell() {
        let cases: [(&str, &[&str]); 6] = [
            ("  a\tb\n c ", &["a", "b", "c"]),
            (r#"a'b c'"d e"f '' """#, &["ab cd ef", "", ""]),
            (r#"sh -c 'a && b | "c"' "it's""#, &["sh", "-c", r#"a && b | "c""#, "it's"]),
            (r#"a\ b \| '\' "\"\\\$\n""#, &["a b", "|", "\\", r#""\$\n"#]),
            ("a \\\n b", &["a", "b"]),
            ("$HOME * ~ #", &["$HOME", "*", "~", "#"]),
        ];
        for (command, words) in cases {
            assert_eq!(split(command).unwrap(), words, "{command}");
        }
    }
}
