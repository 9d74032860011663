//! A thread's loss of the processor, in words.

use std::time::Duration;

use verbsim_verbs::Instant;

use crate::Decision;
use crate::decision::{Subject, SyncPoint};

/// A fault took the processor from a thread. It prints as a sentence:
///
/// ```text
/// thread 2 of host1's server lost the processor for 37.5µs at its 3rd unlock
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Switch {
    /// The `preempt`, `stall` or `deschedule` that was taken.
    pub decision: Decision,
    /// The name of the unmodified program that the thread is in, if it is in one.
    pub program: Option<String>,
    /// How long the thread sits out.
    pub duration: Duration,
}

impl Switch {
    /// Which thread it was, by the numbers in the decision's key.
    pub fn thread(&self) -> String {
        let [incarnation, process, thread, ..] = self.decision.point.numbers;
        let host = self.decision.host();
        let owner = self.program.as_ref().map_or(host.into(), |name| format!("{host}'s {name}"));
        match (process, incarnation) {
            (0, 0) => format!("thread {thread} of {owner}"),
            (_, 0) => format!("thread {thread} of {owner} (process {process})"),
            _ => format!("thread {thread} of {owner} (process {process}, restart {incarnation})"),
        }
    }

    /// Where the thread was, as in `at its 3rd unlock`.
    pub fn place(&self) -> String {
        let [_, _, _, nth, empty, _] = self.decision.point.numbers;
        let nth = ordinal(nth);
        match self.decision.point.subject {
            Subject::AtSync(point @ (SyncPoint::Start | SyncPoint::Exit)) if nth == "1st" => {
                format!("at its {point}")
            }
            Subject::AtSync(SyncPoint::Io) => format!("at its {nth} I/O call"),
            Subject::AtSync(point) => format!("at its {nth} {point}"),
            Subject::AtCall(_, call) if empty != 0 => {
                format!("when its {nth} {call} found nothing")
            }
            Subject::AtCall(_, call) => format!("after its {nth} {call}"),
            _ => format!("at {}", self.decision),
        }
    }
}

verbsim_abi::prints!(Display for Switch: |it, f| {
    let (thread, time) = (it.thread(), Instant::ZERO + it.duration);
    write!(f, "{thread} lost the processor for {time} {}", it.place())
});

fn ordinal(number: u64) -> String {
    let suffix = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_names_its_thread_and_its_place() {
        let words = |key: &str, program: Option<&str>| {
            let (decision, program) = (key.parse().unwrap(), program.map(Into::into));
            let switch = Switch { decision, program, duration: Duration::ZERO };
            format!("{} {}", switch.thread(), switch.place())
        };
        assert_eq!(
            words("preempt start host=a nth=1", Some("x")),
            "thread 0 of a's x at its start"
        );
        assert_eq!(
            words("preempt io host=a incarnation=1 process=2 thread=3 nth=112", Some("x")),
            "thread 3 of a's x (process 2, restart 1) at its 112th I/O call"
        );
        assert_eq!(
            words("stall ibv_poll_cq host=a process=1 nth=22 empty=1", None),
            "thread 0 of a (process 1) when its 22nd ibv_poll_cq found nothing"
        );
    }
}
