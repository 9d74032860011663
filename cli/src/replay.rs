//! The command that runs a failure again.

use std::path::Path;

/// A `verbsim` command line. It prints so that a shell reads back exactly its words.
///
/// It should have every option that bears on the result, and none that only chooses an output.
#[derive(Debug, Clone, derive_more::Display)]
#[display("{}", _0.join(" "))]
pub struct Line(Vec<String>);

impl Line {
    pub fn new(subcommand: &str) -> Self {
        Self(vec!["verbsim".into(), subcommand.into()])
    }

    pub fn word(&mut self, word: impl AsRef<[u8]>) -> &mut Self {
        self.0.push(quote(word.as_ref()));
        self
    }

    pub fn path(&mut self, path: &Path) -> &mut Self {
        let dashed = path.as_os_str().as_encoded_bytes().starts_with(b"-");
        let path = if dashed { &Path::new(".").join(path) } else { path };
        self.word(path.as_os_str().as_encoded_bytes())
    }

    pub fn option(&mut self, name: &str, value: impl ToString) -> &mut Self {
        let value = value.to_string();
        // With a space, a value that starts with a dash would be taken for an option.
        let joint = if value.starts_with('-') { '=' } else { ' ' };
        self.0.push(format!("--{name}{joint}{}", quote(value.as_bytes())));
        self
    }

    /// Adds the option once for each value.
    pub fn options(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = impl ToString>,
    ) -> &mut Self {
        values.into_iter().fold(self, |line, value| line.option(name, value))
    }

    pub fn flag(&mut self, name: &str, is_set: bool) -> &mut Self {
        self.0.extend(is_set.then(|| format!("--{name}")));
        self
    }
}

/// One word for a POSIX shell. shlex would quote `key=value`, and leave control characters raw.
fn quote(word: &[u8]) -> String {
    let plain = |c: char| c.is_alphanumeric() || "_-./:=+,@%".contains(c);
    match str::from_utf8(word) {
        Ok(text) if !text.is_empty() && text.chars().all(plain) => text.into(),
        Ok(text) if verbsim_view::printable(text) == text => {
            shlex::try_quote(text).expect("printable text has no NUL").into()
        }
        _ => format!("$'{}'", word.escape_ascii()),
    }
}
