//! `verbsim perf`.

use crate::exit::{Stop, Verdict};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> Verdict {
    Err(Stop::Usage("perf is not in this build".into()))
}
