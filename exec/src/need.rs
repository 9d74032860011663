//! What unmodified programs need of a machine, what is lost without each, and what mends it.

/// One thing that a machine may refuse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Need {
    /// A recent Linux, on x86-64.
    Kernel,
    /// A seccomp filter with a listener.
    Seccomp,
    /// `ptrace` of a descendant.
    Tracing,
    /// Reading and writing a descendant's memory.
    Memory,
    /// Namespaces for process ids, mounts and System V's objects.
    Namespaces,
    /// Switching address randomisation off.
    FixedAddresses,
    /// `pidfd_getfd`.
    Descriptors,
}

/// What came of trying a [`Need`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Probed {
    /// It worked.
    Allowed,
    /// It failed, for this reason.
    Refused(String),
    /// It depends on another that was refused.
    NotTried,
}

impl Need {
    /// The essential ones come first.
    pub const ALL: [Self; 7] = [
        Self::Kernel,
        Self::Seccomp,
        Self::Tracing,
        Self::Memory,
        Self::Namespaces,
        Self::FixedAddresses,
        Self::Descriptors,
    ];

    /// Whether no program runs without it.
    pub fn is_essential(self) -> bool {
        matches!(self, Self::Kernel | Self::Seccomp | Self::Tracing | Self::Memory)
    }

    /// What is lost without it.
    pub fn loss(self) -> &'static str {
        match self {
            Self::Kernel | Self::Seccomp | Self::Tracing | Self::Memory => {
                "unmodified programs cannot run; scenarios without them still do"
            }
            Self::Namespaces => "replay of programs, whose process ids differ from run to run",
            Self::FixedAddresses => "replay of programs, whose pointers differ from run to run",
            Self::Descriptors => "speed, where programs wait for descriptors other than pipes",
        }
    }

    /// What to do about its refusal.
    pub fn mend(self) -> &'static str {
        match self {
            Self::Kernel => "use Linux 5.19 or later on x86-64, in a virtual machine if need be",
            Self::Seccomp => {
                "run verbsim outside any sandbox that forbids a seccomp listener or has its own"
            }
            Self::Tracing => {
                "run `sudo sysctl kernel.yama.ptrace_scope=1`, and do not run verbsim itself under \
                 `strace -f`"
            }
            Self::Memory | Self::Descriptors => "in Docker add `--cap-add SYS_PTRACE`",
            Self::Namespaces => {
                "in Docker add `--security-opt seccomp=unconfined --security-opt \
                 apparmor=unconfined --security-opt systempaths=unconfined`, and on Ubuntu run \
                 `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
            }
            Self::FixedAddresses => "in Docker add `--security-opt seccomp=unconfined`",
        }
    }
}
