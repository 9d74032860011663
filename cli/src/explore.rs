//! `verbsim explore`.

use crate::exit::{Stop, Verdict};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> Verdict {
    Err(Stop::Usage("explore is not supported by this verbsim".into()))
}
