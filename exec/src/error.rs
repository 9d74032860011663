//! Why a program could not be run.

use std::fmt;

/// Why a program could not be run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExecError {
    /// The request is at fault.
    Usage(String),
    /// This machine is.
    Environment(String),
}

#[cfg(supported)]
impl ExecError {
    pub(crate) fn cannot(what: &str, cause: &std::io::Error) -> Self {
        let advice = match cause.kind() {
            std::io::ErrorKind::FileTooLarge => {
                "; raise `ulimit -f`, which holds for files in memory too"
            }
            _ => "",
        };
        Self::Environment(format!("cannot {what}: {cause}{advice}"))
    }

    pub(crate) fn untraceable(program: &str) -> Self {
        Self::Environment(format!(
            "this machine does not let verbsim trace {program}; run `sudo sysctl \
             kernel.yama.ptrace_scope=1`, and do not run verbsim itself under `strace -f`"
        ))
    }
}

impl fmt::Display for ExecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Usage(message) | Self::Environment(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for ExecError {}
