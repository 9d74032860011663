//! What programs print: shown as it comes, and kept as a tail for the report.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use verbsim_exec::Stream;

use crate::Scenario;
use crate::view::printable_output;

/// A longer line is broken, so that output with no newline cannot use up memory.
const LONGEST_LINE: usize = 64 << 10;
const TAIL_LINES: usize = 20;
const TAIL_COLUMNS: usize = 300;

type Print = dyn Fn(Stream, &[u8]) + Send + Sync;

#[derive(Clone)]
pub(crate) struct Sink(Arc<Print>);

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sink")
    }
}

impl Scenario {
    /// Gives `print` what programs print, as it comes. If there are several, it gets whole lines,
    /// as plain text, each led by its host's name. A single program also gets this process's standard input.
    ///
    /// Without this, a report that fails shows each program's last lines.
    #[must_use]
    pub fn with_output(self, print: impl Fn(Stream, &[u8]) + Send + Sync + 'static) -> Self {
        Self { sink: Some(Sink(Arc::new(print))), ..self }
    }
}

/// One program's output.
pub(super) struct Transcript {
    sink: Option<Sink>,
    /// Empty if it is the only program.
    prefix: String,
    /// What has come of each stream's current line.
    lines: [Vec<u8>; 2],
    pub tail: VecDeque<String>,
    pub last_error: Option<String>,
}

impl Transcript {
    pub fn new(sink: Option<Sink>, prefix: String) -> Self {
        Self { sink, prefix, lines: Default::default(), tail: VecDeque::new(), last_error: None }
    }

    pub fn is_shown(&self) -> bool {
        self.sink.is_some()
    }

    /// Whether bytes go straight on, as a prompt or a progress bar needs.
    pub fn is_direct(&self) -> bool {
        self.sink.is_some() && self.prefix.is_empty()
    }

    pub fn write(&mut self, stream: Stream, bytes: &[u8]) {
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

    fn print(&self, stream: Stream, bytes: &[u8]) {
        self.sink.iter().for_each(|Sink(print)| print(stream, bytes));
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
