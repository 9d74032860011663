//! Which adapters a scenario's devices are like.

use std::fmt;

use verbsim_sim::Profile;

/// The value of `fabric.profile`. It parses from the name that it prints as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Profiles {
    /// One adapter.
    One(Profile),
    /// Each in turn, which takes a run for each.
    All,
}

impl Profiles {
    pub(crate) fn choices() -> impl Iterator<Item = Self> {
        Profile::ALL.map(Self::One).into_iter().chain([Self::All])
    }

    pub(crate) fn one(self) -> Option<Profile> {
        match self {
            Self::One(profile) => Some(profile),
            Self::All => None,
        }
    }
}

impl fmt::Display for Profiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.one().map_or("all", Profile::name))
    }
}
