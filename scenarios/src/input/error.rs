//! Errors that point into a file.

/// Something wrong at a byte of the text being read.
#[derive(Debug)]
pub(super) struct Problem {
    pub offset: usize,
    pub message: String,
}

pub(super) type Result<T, E = Problem> = std::result::Result<T, E>;

/// Why a file cannot be used. It prints with the file's name and, where one is at fault, the line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InputError {
    origin: String,
    message: String,
    spot: Option<Spot>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Spot {
    line: usize,
    column: usize,
    before: String,
    after: String,
}

/// How many characters to show on either side of a spot. Generated files have very long lines.
const CONTEXT: usize = 50;

impl InputError {
    pub(crate) fn new(origin: &str, message: impl Into<String>) -> Self {
        Self { origin: origin.into(), message: message.into(), spot: None }
    }

    /// What is wrong, without where.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// `text` has `\n` for every line ending.
    pub(super) fn at(origin: &str, text: &str, problem: Problem) -> Self {
        let (head, tail) = text.split_at_checked(problem.offset).unwrap_or((text, ""));
        let before = head.rsplit('\n').next().unwrap_or_default();
        let after = tail.split('\n').next().unwrap_or_default();
        let column = before.chars().count();
        let visible = |c: char| if c.is_control() { ' ' } else { c };
        let spot = Spot {
            line: head.matches('\n').count() + 1,
            column: column + 1,
            before: before.chars().skip(column.saturating_sub(CONTEXT)).map(visible).collect(),
            after: after.chars().take(CONTEXT).map(visible).collect(),
        };
        Self { spot: Some(spot), ..Self::new(origin, problem.message) }
    }
}

verbsim_abi::prints!(Display for InputError: |it, f| {
    let Self { origin, message, spot } = it;
    let Some(Spot { line, column, before, after }) = spot else {
        return write!(f, "{origin}: {message}");
    };
    let (margin, indent) = (line.to_string().len(), before.chars().count());
    writeln!(f, "{origin}:{line}:{column}: {message}")?;
    writeln!(f, " {line} | {before}{after}")?;
    write!(f, " {:margin$} | {:indent$}^", "", "")
});

impl std::error::Error for InputError {}
