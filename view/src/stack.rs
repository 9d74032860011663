//! A program's stack, in the form that reports store.

use serde::{Deserialize, Serialize};

/// Frames, innermost first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stack(Vec<Frame>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Frame {
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    binary: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    address: Option<u64>,
    /// Whether it is the program's, rather than the system's.
    #[serde(default)]
    own: bool,
}

impl Stack {
    /// Whether it was not taken.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The program's own frames after `lead`, or nothing if there are none.
    pub(crate) fn after(&self, lead: &str) -> String {
        let frames = self.0.iter().cloned().map(
            |Frame { function, file, line, binary, address, .. }| verbsim_sim::Frame {
                function,
                file,
                line,
                binary: binary.zip(address),
            },
        );
        verbsim_sim::Stack::from(Vec::from_iter(frames)).after(lead)
    }
}

impl From<&verbsim_sim::Stack> for Stack {
    fn from(stack: &verbsim_sim::Stack) -> Self {
        let own: Vec<_> = stack.own().collect();
        let frames = stack.iter().map(|frame| {
            let verbsim_sim::Frame { function, file, line, binary } = frame.clone();
            let (binary, address) = binary.unzip();
            Frame { function, file, line, binary, address, own: own.contains(&frame) }
        });
        Self(frames.collect())
    }
}
