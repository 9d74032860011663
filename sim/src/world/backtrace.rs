//! The stack of a Rust program, from `std`, which gives its frames only as text.

use std::backtrace::Backtrace;
use std::path::Path;

use crate::{Frame, Stack};

/// verbsim's crates that a call passes through, by their folders' names. The first starts programs.
const LIBRARY: [&str; 3] = ["sim", "verbs", "transports"];
const RUNTIME: [&str; 5] = ["std::", "core::", "alloc::", "corosensei::", "__rust_"];

pub(crate) fn capture() -> Stack {
    let backtrace = Backtrace::force_capture();
    Stack::lazy(move || {
        let is_passed =
            |frame: &Frame| is_runtime(frame) || LIBRARY.iter().any(|it| is_in(frame, it));
        let frames = parse(&backtrace.to_string()).into_iter().skip_while(is_passed);
        let is_start = |frame: &Frame| {
            is_in(frame, LIBRARY[0])
                || frame.function.as_ref().is_some_and(|it| it.contains("begin_short_backtrace"))
        };
        frames.take_while(|frame| !is_start(frame)).filter(|frame| !is_runtime(frame)).collect()
    })
}

fn parse(text: &str) -> Vec<Frame> {
    let mut frames = Vec::<Frame>::new();
    for line in text.lines().map(str::trim) {
        match (line.strip_prefix("at "), frames.last_mut()) {
            (Some(place), Some(frame)) => {
                let mut file = place;
                // The column may be missing.
                while let Some((start, Ok(line))) =
                    file.rsplit_once(':').map(|(a, b)| (a, b.parse()))
                {
                    (file, frame.line) = (start, Some(line));
                }
                frame.file = Some(file.trim_start_matches("./").into());
            }
            _ => {
                let name =
                    line.split_once(": ").map(|(_, name)| name).filter(|it| *it != "<unknown>");
                frames.push(Frame { function: name.map(Into::into), ..Frame::default() });
            }
        }
    }
    frames
}

/// Without its file, a function is known by its type or its trait.
fn is_named(frame: &Frame, start: &str) -> bool {
    let name = frame.function.as_deref().unwrap_or_default();
    let owner = name.trim_start_matches(['<', '&']).trim_start_matches("dyn ");
    let is_blanket = owner.split_once(" as ").filter(|(owner, _)| !owner.contains("::"));
    is_blanket.map_or(owner, |(_, name)| name).starts_with(start)
}

fn is_runtime(frame: &Frame) -> bool {
    match &frame.file {
        Some(file) => ["/rustc/", "/rustlib/", "/corosensei-"].iter().any(|it| file.contains(it)),
        None => frame.function.is_none() || RUNTIME.iter().any(|start| is_named(frame, start)),
    }
}

fn is_in(frame: &Frame, folder: &str) -> bool {
    let Some(file) = &frame.file else { return is_named(frame, &format!("verbsim_{folder}::")) };
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(folder).join("src");
    let published = format!("verbsim-{folder}-{}/src/", env!("CARGO_PKG_VERSION"));
    file.contains(&published) || std::path::absolute(file).is_ok_and(|it| it.starts_with(beside))
}

#[cfg(test)]
mod tests {
    #[test]
    fn frames_come_with_or_without_places() {
        let text =
            "   0: a::b\n             at ./src/a.rs:12:5\n   1: <unknown>\n   2: c\n  at /c.rs:7";
        let frames: Vec<_> = super::parse(text).iter().map(ToString::to_string).collect();
        assert_eq!(frames, ["src/a.rs:12 in a::b", "", "/c.rs:7 in c"]);
    }
}
