//! `verbsim merge`.

use crate::exit::{Stop, Verdict};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> Verdict {
    Err(Stop::Usage("merge is not in this build".into()))
}
