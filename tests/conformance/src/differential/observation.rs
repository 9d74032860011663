//! What a step led to, less all that is undefined or that names one device's objects.

use verbsim_verbs::{Errno, QpState, WcOpcode, WcStatus, WorkCompletion};

use super::sequence::Step;
use crate::Difference;
use crate::fixture::{Checked, Stop};

#[derive(Debug, Default)]
pub struct Observation {
    /// The index of the refused request, or 0, and why.
    pub refusal: Option<(usize, Errno)>,
    pub ends: [EndObservation; 2],
}

#[derive(Debug, Default)]
pub struct EndObservation {
    pub state: Option<QpState>,
    pub sends: Vec<Done>,
    pub receives: Vec<Done>,
}

/// The defined parts of a completion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Done {
    pub id: u64,
    pub status: WcStatus,
    pub opcode: Option<WcOpcode>,
    pub len: Option<u32>,
    pub imm: Option<u32>,
    pub invalidated: bool,
}

impl Done {
    pub fn new(wc: &WorkCompletion) -> Self {
        use WcOpcode::{CompareSwap, FetchAdd, Read, Recv, RecvWriteWithImm};
        let opcode = (wc.status == WcStatus::Success).then_some(wc.opcode);
        let received = matches!(opcode, Some(Recv | RecvWriteWithImm));
        let fetched = matches!(opcode, Some(Read | CompareSwap | FetchAdd));
        Self {
            id: wc.wr_id,
            status: wc.status,
            opcode,
            len: (received || fetched).then_some(wc.byte_len),
            imm: wc.imm().filter(|_| received),
            invalidated: received && wc.invalidated().is_some(),
        }
    }

    pub fn kind(&self) -> String {
        self.opcode.map_or_else(|| self.status.to_string(), |opcode| opcode.to_string())
    }
}

impl Observation {
    /// Whether waiting longer for `expected` is pointless.
    pub fn has_caught_up_with(&self, expected: &Self) -> bool {
        self.ends.iter().zip(&expected.ends).all(|(seen, expected)| {
            seen.sends.len() >= expected.sends.len()
                && seen.receives.len() >= expected.receives.len()
                && seen.state >= expected.state
        })
    }

    pub fn compare(&self, expected: &Self, step: &Step) -> Checked {
        same("the refusal", step, &self.refusal, &expected.refusal)?;
        for (name, (seen, expected)) in ["a", "b"].iter().zip(self.ends.iter().zip(&expected.ends))
        {
            same(&format!("{name}'s sends"), step, &seen.sends, &expected.sends)?;
            same(&format!("{name}'s receives"), step, &seen.receives, &expected.receives)?;
            same(&format!("{name}'s state"), step, &seen.state, &expected.state)?;
        }
        Ok(())
    }
}

fn same<T: PartialEq + std::fmt::Debug>(
    what: &str,
    step: &Step,
    seen: &T,
    expected: &T,
) -> Checked {
    if seen == expected {
        return Ok(());
    }
    let what = format!("{what} after {step:?}");
    Err(Stop::Differs(Difference::new(&what, format!("{expected:?}"), format!("{seen:?}"))))
}
