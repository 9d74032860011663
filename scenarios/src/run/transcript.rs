//! What programs print: shown as it comes, and kept as a tail for the report.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use verbsim_exec::Stream;
use verbsim_view::printable_output;

/// A longer line is broken, so that output with no newline cannot use up memory.
const LONGEST_LINE: usize = 64 << 10;
const TAIL_LINES: usize = 20;
const TAIL_COLUMNS: usize = 300;
/// How long a stream stays open after its reader has gone, so that `| head` does not change the
/// verdict of a short run.
const GRACE: Duration = Duration::from_secs(1);

/// Takes what programs print, as it comes. If there are several, it gets whole lines, as plain text,
/// each led by its host's name. A single program also gets this process's standard input.
///
/// A second after it reports a broken pipe, the program's own pipe is closed.
pub type Print = fn(Stream, &[u8]) -> io::Result<()>;

/// One program's output.
#[derive(Default)]
pub(super) struct Transcript {
    print: Option<Print>,
    /// Empty if it is the only program.
    prefix: String,
    /// What has come of each stream's current line.
    lines: [Vec<u8>; 2],
    /// When each stream's reader was found to have gone.
    unread_since: [Option<Instant>; 2],
    /// Whether a stream was closed for that.
    pub was_cut_off: bool,
    pub tail: VecDeque<String>,
    pub last_error: Option<String>,
}

impl Transcript {
    pub fn new(print: Option<Print>, prefix: String) -> Self {
        Self { print, prefix, ..Self::default() }
    }

    pub fn is_shown(&self) -> bool {
        self.print.is_some()
    }

    /// Whether bytes go straight on, as a prompt or a progress bar needs.
    pub fn is_direct(&self) -> bool {
        self.print.is_some() && self.prefix.is_empty()
    }

    /// Takes what the program printed, and says whether to take more of that stream.
    pub fn receive(&mut self, stream: Stream, bytes: &[u8]) -> ControlFlow<()> {
        self.write(stream, bytes);
        if self.unread_since[stream as usize].is_none_or(|since| since.elapsed() < GRACE) {
            return ControlFlow::Continue(());
        }
        self.was_cut_off = true;
        ControlFlow::Break(())
    }

    fn write(&mut self, stream: Stream, bytes: &[u8]) {
        if self.is_direct() {
            self.print(stream, bytes);
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut self.lines[stream as usize];
            line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || line.len() >= LONGEST_LINE {
                self.end_line(stream);
            }
        }
    }

    /// Ends any line that the program left open.
    pub fn finish(&mut self) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if !self.lines[stream as usize].is_empty() {
                self.write(stream, b"\n");
            }
        }
    }

    fn end_line(&mut self, stream: Stream) {
        let line = std::mem::take(&mut self.lines[stream as usize]);
        let line = String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line));
        // Among other programs' lines, one that moved the cursor could pass for any of them.
        let line = printable_output(&line);
        if self.is_shown() && !self.is_direct() {
            self.print(stream, format!("{}{line}\n", self.prefix).as_bytes());
        }
        self.keep(stream, line.chars().take(TAIL_COLUMNS).collect());
    }

    fn print(&mut self, stream: Stream, bytes: &[u8]) {
        let Some(print) = self.print else { return };
        if print(stream, bytes).is_err_and(|why| why.kind() == io::ErrorKind::BrokenPipe) {
            self.unread_since[stream as usize].get_or_insert_with(Instant::now);
        }
    }

    fn keep(&mut self, stream: Stream, line: String) {
        if line.trim().is_empty() {
            return;
        }
        if stream == Stream::Stderr {
            self.last_error = Some(line.clone());
        }
        if self.tail.len() == TAIL_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(line);
    }
}
