//! Seeing a run: as a capture, a trace, a page, or a ladder in the terminal.
//!
//! A [`Capture`] and a [`Trace`] write all that happens, as it happens. A [`Recording`] keeps
//! windows of it in bounded memory, from which `diagram` lays out what a [`Page`] or a ladder shows.

mod capture;
mod diagram;
mod focus;
mod ladder;
mod names;
mod page;
mod recording;
mod row;
mod text;
mod trace;

pub use capture::Capture;
pub use page::Page;
pub use recording::Recording;
pub(crate) use text::printable_output;
pub use text::{printable, printable_lines};
pub use trace::Trace;
