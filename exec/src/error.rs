//! Why a program could not be run.

/// Why a program, or a scenario, could not be run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExecError {
    /// What was asked for cannot be done anywhere.
    Usage(String),
    /// It cannot be done on this machine, or the other machines did not come.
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
        let mend = crate::Need::Tracing.mend();
        Self::Environment(format!("this machine does not let verbsim trace {program}; {mend}"))
    }
}

verbsim_abi::prints! {
    Display for ExecError: |(Self::Usage(it) | Self::Environment(it)), f| f.write_str(it);
}

impl std::error::Error for ExecError {}
