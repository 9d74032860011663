//! What the checker and the fabric say of a run, in the form that reports store.

use serde::{Deserialize, Serialize};
use verbsim_sim::FabricCounters;
use verbsim_verbs::{Instant, WcStatus};

use crate::Stack;

/// A misuse that the checker found, or another warning about a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// Its rule's name.
    pub rule: String,
    severity: Severity,
    /// Where, unless it is about the whole run.
    pub host: Option<String>,
    /// When it was first found.
    pub at_ns: u64,
    /// What happened.
    pub message: String,
    count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    program: Option<String>,
    /// The call that it is about. Only the checker's findings have this and what follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    on_hardware: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    /// The program's stack at that call.
    #[serde(default, skip_serializing_if = "Stack::is_empty")]
    pub stack: Stack,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    related: Vec<Related>,
}

/// Another call that has a part in a finding.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Related {
    what: String,
    stack: Stack,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    #[default]
    Warning,
    Error,
}

/// Why requests failed or packets were dropped, or where a program crashed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[display(
    "at {}, {message}{}{}",
    Instant::from_nanos(*at_ns),
    times(*count),
    stack.after(if signal.is_some() { "; at " } else { "; called at " })
)]
pub struct Cause {
    host: String,
    at_ns: u64,
    /// The number of an error completion's status; a drop has none.
    pub status: Option<u32>,
    /// The signal of a crash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    message: String,
    count: u64,
    #[serde(default, skip_serializing_if = "Stack::is_empty")]
    stack: Stack,
}

impl Cause {
    /// That so many of a host's processes of one name crashed in one place.
    pub fn crash(
        (host, program): (&str, &str),
        at: Instant,
        signal: &str,
        stack: Stack,
        count: u64,
    ) -> Self {
        let message = format!("{host}'s {program} crashed with {signal}");
        let (host, at_ns, signal) = (host.into(), at.as_nanos(), Some(signal.into()));
        Self { host, at_ns, status: None, signal, message, count, stack }
    }
}

/// A call that failed, with the reason, as it last did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[display("at {}, {host}'s {call} gave {errno}: {message}{}{}", Instant::from_nanos(*at_ns), times(*count), stack.after("; called at "))]
pub struct RefusedCall {
    host: String,
    call: String,
    errno: String,
    message: String,
    count: u64,
    at_ns: u64,
    #[serde(default, skip_serializing_if = "Stack::is_empty")]
    stack: Stack,
}

impl From<verbsim_sim::RefusedCall> for RefusedCall {
    fn from(it: verbsim_sim::RefusedCall) -> Self {
        let (call, errno, at_ns) = (it.name, it.errno.to_string(), it.at.as_nanos());
        Self {
            host: it.host,
            call,
            errno,
            message: it.message,
            count: it.count,
            at_ns,
            stack: (&it.stack).into(),
        }
    }
}

impl Finding {
    /// A warning about the whole run.
    pub fn warning(rule: &str, at: Instant, message: String) -> Self {
        Self { rule: rule.into(), at_ns: at.as_nanos(), message, count: 1, ..Self::default() }
    }

    /// Whether it fails a run that is not strict.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl From<verbsim_sim::Finding> for Finding {
    fn from(found: verbsim_sim::Finding) -> Self {
        let is_error = found.severity() == verbsim_sim::Severity::Error;
        let related = found.related.iter().filter(|(_, stack)| !stack.is_empty());
        let related = related.map(|(what, it)| Related { what: (*what).into(), stack: it.into() });
        Self {
            stack: (&found.stack).into(),
            related: related.collect(),
            rule: found.rule.name().into(),
            severity: if is_error { Severity::Error } else { Severity::Warning },
            at_ns: found.at.as_nanos(),
            message: found.message(),
            count: found.count,
            call: Some(found.call.into()),
            on_hardware: Some(found.rule.on_hardware().into()),
            fix: Some(found.rule.fix().into()),
            host: Some(found.host),
            program: found.program,
        }
    }
}

impl From<verbsim_sim::Cause> for Cause {
    fn from(cause: verbsim_sim::Cause) -> Self {
        let verbsim_sim::Cause { host, at, status, message, stack, count, .. } = cause;
        let (at_ns, status, stack) = (at.as_nanos(), status.map(WcStatus::to_raw), (&stack).into());
        Self { host, at_ns, status, signal: None, message, count, stack }
    }
}

verbsim_abi::prints!(Display for Finding: |it, f| {
    let severity = if it.is_error() { "error" } else { "warning" };
    write!(f, "{severity} {}: {}{}", it.rule, it.message, times(it.count))?;
    it.on_hardware.iter().try_for_each(|text| write!(f, "\non hardware: {text}"))?;
    it.fix.iter().try_for_each(|text| write!(f, "\nfix: {text}"))?;
    f.write_str(&it.stack.after("\ncalled at "))?;
    it.related.iter().try_for_each(|it| f.write_str(&it.stack.after(&format!("\n{} at ", it.what))))
});

fn times(count: u64) -> String {
    if count > 1 { format!(" ({count} times)") } else { String::new() }
}

/// The fabric's counters, by their names in a report.
pub fn fabric_counts<T: FromIterator<(String, N)>, N: From<u64>>(counters: &FabricCounters) -> T {
    macro_rules! named {
        ($($counter:ident)*) => { [$((stringify!($counter).into(), counters.$counter.into())),*] };
    }
    T::from_iter(named!(
        packets dropped discarded duplicated reordered retransmits sequence_naks rnr_naks timeouts
        overflowed pauses ecn_marks cnps
    ))
}
