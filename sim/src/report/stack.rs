//! Where in a program something happened.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

/// The most frames in a line of text.
const MOST_SHOWN: usize = 3;

const SYSTEM_FILES: [&str; 3] = ["/usr/include/", "/usr/lib/gcc/", "/rustc/"];
const SYSTEM_BINARIES: [&str; 8] = [
    "libc.so",
    "libc-",
    "ld-linux",
    "libpthread",
    "libstdc++",
    "libgcc_s",
    "libasan.so",
    "libubsan.so",
];

/// One call in a [`Stack`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frame {
    /// The function, if the program has symbols.
    pub function: Option<String>,
    /// The source file, if it has debug information.
    pub file: Option<String>,
    /// The line in that.
    pub line: Option<u32>,
    /// For an unmodified program: the name of the executable or library, and the address in it.
    pub binary: Option<(String, u64)>,
}

type Resolver = Box<dyn FnOnce() -> Vec<Frame> + Send>;

/// A program's frames, innermost first. It is empty unless the run [took
/// it](crate::SimBuilder::stacks), so all stacks compare equal.
///
/// It prints as the program's own frames, such as `net.c:12 in post, from net.c:40 in main`.
#[derive(Clone, Default)]
pub struct Stack {
    call: Option<u64>,
    /// Reading debug information is slow, so it waits until somebody looks.
    frames: Option<Arc<LazyLock<Vec<Frame>, Resolver>>>,
}

impl Frame {
    /// Whether it is in a header or a library that says nothing of the program.
    pub fn is_the_systems(&self) -> bool {
        let starts = |text: &str, starts: &[&str]| starts.iter().any(|it| text.starts_with(it));
        self.file.as_ref().is_some_and(|file| starts(file, &SYSTEM_FILES))
            || self.binary.as_ref().is_some_and(|(name, _)| starts(name, &SYSTEM_BINARIES))
    }

    /// As `file:line`.
    pub fn place(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?, self.line?))
    }
}

impl Stack {
    /// One whose frames are worked out when they are first needed.
    #[doc(hidden)]
    pub fn lazy(resolve: impl FnOnce() -> Vec<Frame> + Send + 'static) -> Self {
        Self { call: None, frames: Some(Arc::new(LazyLock::new(Box::new(resolve)))) }
    }

    /// That of the run's call with this number, not yet taken.
    pub(crate) fn of_call(call: Option<u64>) -> Self {
        Self { call, frames: None }
    }

    /// The number by which a replay of the run knows its call.
    #[doc(hidden)]
    pub fn call(&self) -> Option<u64> {
        self.call
    }

    pub(crate) fn fill(&mut self, taken: &Self) {
        self.frames.clone_from(&taken.frames);
    }

    /// The program's own frames: those with a line, if any has one.
    pub fn own(&self) -> impl Iterator<Item = &Frame> {
        let all = || self.iter().filter(|frame| !frame.is_the_systems());
        let has_lines = all().any(|frame| frame.line.is_some());
        all().filter(move |frame| frame.line.is_some() || !has_lines)
    }

    /// Its text after `lead`, or nothing if it has none.
    #[doc(hidden)]
    pub fn after(&self, lead: &str) -> String {
        self.own().next().map(|_| format!("{lead}{self}")).unwrap_or_default()
    }
}

impl From<Vec<Frame>> for Stack {
    fn from(frames: Vec<Frame>) -> Self {
        Self::lazy(|| frames)
    }
}

impl Deref for Stack {
    type Target = [Frame];

    fn deref(&self) -> &[Frame] {
        self.frames.as_ref().map_or(&[], |frames| frames)
    }
}

impl PartialEq for Stack {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Stack {}

// What it holds is settled once, and never changes.
impl std::panic::UnwindSafe for Stack {}
impl std::panic::RefUnwindSafe for Stack {}

verbsim_abi::prints!(Debug for Stack: |it, f| f.debug_list().entries(it.iter()).finish());

verbsim_abi::prints!(Display for Stack: |it, f| {
    let frames: Vec<_> = it.own().take(MOST_SHOWN).map(Frame::to_string).collect();
    f.write_str(&frames.join(", from "))
});

verbsim_abi::prints!(Display for Frame: |it, f| {
    let address = || it.binary.as_ref().map(|(name, address)| format!("{name}+{address:#x}"));
    let parts: Vec<_> = it.place().or_else(address).into_iter().chain(it.function.clone()).collect();
    f.write_str(&parts.join(" in "))
});
