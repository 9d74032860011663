//! Seeing a run: as a capture, a trace, a page, a ladder in the terminal, or a JUnit test case.
//!
//! **This crate is internal to verbsim, and any release may change it.** The library is `verbsim`,
//! whose feature `view` gives [`Recorder`] and [`Record`].
//!
//! A [`Capture`] and a [`Trace`] write all that happens, as it happens. A [`Recording`] keeps
//! windows of it in bounded memory. From that and the run's [`Verdict`], `diagram` lays out what a
//! [`Page`] or a [`ladder()`] shows.
// The observers hold writers, which have nothing to show.
#![allow(missing_debug_implementations)]

mod setup;
mod stack;
mod text;
mod words;

mod diagnosis;

mod verdict;

mod capture;
mod junit;
mod recording;
mod trace;

mod focus;
mod observers;
mod row;

mod diagram;

mod ladder;
mod page;

mod recorder;

pub use capture::Capture;
pub use diagnosis::{Cause, Finding, RefusedCall, fabric_counts};
pub use junit::{Status, Suite};
pub use ladder::ladder;
pub use observers::Observers;
pub use page::Page;
pub use recorder::{Record, Recorder};
pub use recording::Recording;
pub use setup::Setup;
pub use stack::Stack;
pub use text::{printable, printable_lines, printable_output};
pub use trace::Trace;
pub use verdict::{Failure, Verdict};
