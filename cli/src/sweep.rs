//! `verbsim sweep`.

use crate::exit::{Stop, Verdict};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> Verdict {
    Err(Stop::Usage("sweep is not supported by this verbsim".into()))
}
