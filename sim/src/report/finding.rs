//! What the checker hands to its users.

use std::fmt;
use std::panic::Location;

use verbsim_verbs::{Instant, WcStatus};

use super::{Rule, Severity, Stack};

/// The most findings in an error's text. Each of many hosts may make the same mistake.
const MOST_SHOWN: usize = 16;

/// A mistake in a program. It prints with what hardware would do, and the usual fix.
///
/// It tells of the first time. Repeats, which break the same rule in the same way on the same host
/// from the same line, are counted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The rule that was broken.
    pub rule: Rule,
    /// The host of the program that broke it.
    pub host: String,
    /// The program's name, if it is an unmodified one.
    pub program: Option<String>,
    /// The call at fault, such as `post_send`.
    pub call: &'static str,
    /// Where a Rust program made that call.
    pub location: Option<&'static Location<'static>>,
    /// The program's stack at that call.
    pub stack: Stack,
    /// The stacks of other calls that have a part in it, each with a word such as `destroyed`.
    pub related: Vec<(&'static str, Stack)>,
    /// When.
    pub at: Instant,
    /// What happened, and to which objects.
    pub detail: String,
    /// How often.
    pub count: u64,
}

/// Why a request failed or a packet was dropped. It need not be anybody's mistake.
///
/// It tells of the first time, and repeats on the same host are counted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cause {
    /// The host that got the error completion, or that sent the packet.
    pub host: String,
    /// When.
    pub at: Instant,
    /// The error completion's status. A drop has none.
    pub status: Option<WcStatus>,
    /// What happened, and why.
    pub message: String,
    /// The program's stack where it posted the request, or made the call that led to it.
    pub stack: Stack,
    /// How often.
    pub count: u64,
}

/// What the checker knows of a run that failed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The findings that were not allowed, errors first.
    pub findings: Vec<Finding>,
    /// What happened just before a program failed and may explain that, such as a torn READ. Then
    /// the causes of error completions and drops, oldest first.
    pub causes: Vec<Cause>,
}

impl Finding {
    /// Its rule's severity.
    pub fn severity(&self) -> Severity {
        self.rule.severity()
    }

    /// Who made which call where, and what came of it, in one line.
    pub fn message(&self) -> String {
        let Self { host, call, detail, .. } = self;
        let program = self.program.as_ref().map(|name| format!("'s {name}")).unwrap_or_default();
        let line = self.location.map(|at| format!("{}:{}", at.file(), at.line()));
        let line = line.or_else(|| self.stack.own().next()?.place()).map(|it| format!(" at {it}"));
        format!("{host}{program}, {call}{}: {detail}", line.unwrap_or_default())
    }

    /// All its stacks, each with its word.
    pub fn stacks(&self) -> impl Iterator<Item = (&'static str, &Stack)> {
        let related = self.related.iter().map(|(what, stack)| (*what, stack));
        [("called", &self.stack)].into_iter().chain(related)
    }
}

impl Diagnosis {
    pub(crate) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut Stack> {
        let findings = self.findings.iter_mut().flat_map(|Finding { stack, related, .. }| {
            related.iter_mut().map(|(_, stack)| stack).chain([stack])
        });
        findings.chain(self.causes.iter_mut().map(|cause| &mut cause.stack))
    }
}

fn write_count(f: &mut fmt::Formatter<'_>, count: u64) -> fmt::Result {
    if count > 1 { write!(f, " ({count} times)") } else { Ok(()) }
}

verbsim_abi::prints!(Display for Finding: |it, f| {
    write!(f, "{} {}: {}", it.severity(), it.rule, it.message())?;
    write_count(f, it.count)?;
    write!(f, "\n  on hardware: {}\n  fix: {}", it.rule.on_hardware(), it.rule.fix())?;
    it.stacks().try_for_each(|(what, stack)| f.write_str(&stack.after(&format!("\n  {what} at "))))
});

verbsim_abi::prints!(Display for Cause: |it, f| {
    write!(f, "at {}, {}", it.at, it.message)?;
    write_count(f, it.count)?;
    f.write_str(&it.stack.after("; called at "))
});

/// Each finding and cause starts a new line, so that it can follow an error's own text.
impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().take(MOST_SHOWN).try_for_each(|finding| write!(f, "\n{finding}"))?;
        if self.findings.len() > MOST_SHOWN {
            write!(f, "\nand {} more findings", self.findings.len() - MOST_SHOWN)?;
        }
        self.causes.iter().try_for_each(|cause| write!(f, "\ncause: {cause}"))
    }
}
