//! Opening files: those that verbsim stands in for, and named pipes, whose opening waits.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::pipe::SpliceFlags;

use super::prelude::*;
use super::{block, memory, proc, terminal};
use crate::library::PRELOAD_LIST;
use crate::tracee::ERESTARTSYS;

/// The folder of a call that takes none.
pub(super) const HERE: u64 = AT_FDCWD as u64;

/// A path that a thread gave, with the descriptor of the folder that it starts from.
pub(super) struct Name {
    folder: c_int,
    pub text: Vec<u8>,
}

impl Name {
    pub fn read(thread: &Thread, folder: u64, address: u64) -> Result<Self> {
        let text = thread.memory().read_text(address, PATH_MAX as usize)?;
        Ok(Self { folder: folder as c_int, text })
    }

    /// One that starts from the working folder.
    pub fn here(text: Vec<u8>) -> Self {
        Self { folder: AT_FDCWD, text }
    }

    /// The link to the folder that it starts from, unless it is absolute.
    pub fn start(&self, thread: &Thread) -> Option<String> {
        match self.folder {
            _ if self.text.starts_with(b"/") => None,
            AT_FDCWD => Some(format!("/proc/{}/cwd", thread.tid())),
            folder => Some(format!("/proc/{}/fd/{folder}", thread.tid())),
        }
    }

    /// A path by which this process reaches the same file.
    pub fn path(&self, thread: &Thread) -> PathBuf {
        let mut path = PathBuf::from(self.start(thread).unwrap_or_default());
        path.extend((!self.text.is_empty()).then(|| OsStr::from_bytes(&self.text)));
        path
    }

    /// The same, with its whole path if it starts from a folder in `/proc`.
    fn rooted(self, thread: &Thread) -> Self {
        let start = self.start(thread).and_then(|link| fs::read_link(link).ok());
        let Some(start) = start.filter(|start| start.starts_with("/proc")) else { return self };
        let whole = start.join(OsStr::from_bytes(&self.text));
        Self::here(PathBuf::from_iter(&whole).into_os_string().into_vec())
    }

    /// Whether it names the kernel's own files, some of which depend on who asks.
    pub fn is_the_kernels(&self) -> bool {
        ["/proc/", "/dev/", "/sys/"].iter().any(|start| self.text.starts_with(start.as_bytes()))
    }
}

fn give(thread: &Thread, file: &File, flags: c_int) -> Outcome {
    thread.tracee.give(file.as_fd(), flags & O_CLOEXEC != 0).map(Reply::Value)
}

fn file_of(bytes: &[u8]) -> io::Result<File> {
    let mut file = os::memory_file(c"verbsim-text")?;
    file.write_all(bytes).and_then(|()| file.rewind()).map(|()| file)
}

/// What stands in for a file that is opened for reading, if anything does.
fn stand_in(thread: &Thread, name: &Name) -> Option<io::Result<File>> {
    let (run, process) = (&thread.run, &thread.process);
    if name.text == PRELOAD_LIST.as_bytes() && process.awaits_library() {
        process.note_library_given();
        return Some(file_of(&run.library.preload_list()));
    }
    if name.text == b"/etc/hosts" {
        // Static programs and Go look names up for themselves.
        let ports = run.machine.interfaces().into_iter();
        let own: String = ports.map(|port| format!("{}\t{}\n", port.ip, port.known_as)).collect();
        let real = fs::read("/etc/hosts").unwrap_or_default();
        return Some(file_of(&[own.into_bytes(), real].concat()));
    }
    let text = str::from_utf8(&name.text).ok().and_then(|path| proc::open(thread, path));
    text.or_else(|| run.library.open(&name.text))
}

pub(super) fn open(thread: &Thread, [a, b, c, ..]: Args) -> Outcome {
    let (folder, address, flags) = match thread.number() {
        SYS_open => (HERE, a, b as c_int),
        SYS_creat => (HERE, a, O_CREAT | O_WRONLY | O_TRUNC),
        _ => (a, b, c as c_int),
    };
    let (name, times) =
        (Name::read(thread, folder, address)?.rooted(thread), &thread.run.file_times);
    proc::prepare(thread, &name.text)?;
    if flags & O_ACCMODE == O_RDONLY
        && let Some(file) = stand_in(thread, &name)
    {
        return give(thread, &file?, flags);
    }
    thread.note_poll(&name.text);
    if name.is_the_kernels() {
        if name.text.ends_with(b"/ptmx") {
            return terminal::open_master(thread);
        }
        proc::note_unsteady(thread, &name.text);
        return RESUME;
    }
    let path = name.path(thread);
    match fs::metadata(&path) {
        Ok(file) if waits_for_other_end(&file, flags) => return open_pipe(thread, &path, flags),
        Ok(file) if flags & O_TRUNC != 0 => {
            times.touch(&file);
            memory::cut(thread, Some(file))?;
        }
        Ok(_) if flags & O_TMPFILE != O_TMPFILE => {}
        Err(_) if flags & O_CREAT == 0 => {}
        _ => {
            if let Some(fd @ 0..) = thread.tracee.attempt_quick()? {
                if let Ok(made) = thread.descriptor(fd as u64) {
                    times.touch(&made);
                    thread.run.inodes.note_new(&made);
                }
                times.touch_folder_of(&path);
                thread.pace.progress();
            }
        }
    }
    RESUME
}

pub(super) fn waits_for_other_end(file: &Metadata, flags: c_int) -> bool {
    file.file_type().is_fifo()
        && flags & (O_NONBLOCK | O_PATH | O_EXCL | O_DIRECTORY) == 0
        && flags & O_ACCMODE != O_RDWR
}

/// Opens a named pipe for the thread, once its other end is open. Two attempts would never meet.
pub(super) fn open_pipe(thread: &Thread, path: &Path, flags: c_int) -> Outcome {
    let reads = flags & O_ACCMODE == O_RDONLY;
    let open = || File::options().read(reads).write(!reads).custom_flags(O_NONBLOCK).open(path);
    let (_reader, scratch) = io::pipe()?;
    // Copying from an empty pipe would wait only if it has a writer.
    let has_had_writer = |pipe: &File| {
        os::is_readable(pipe)
            || rustix::pipe::tee(pipe, &scratch, 1, SpliceFlags::NONBLOCK) != Ok(0)
    };
    block::begin(thread);
    let mut opened = open();
    loop {
        match opened {
            Ok(pipe) if !reads || has_had_writer(&pipe) => {
                rustix::fs::fcntl_setfl(
                    &pipe,
                    OFlags::from_bits_retain((flags & O_APPEND) as u32),
                )?;
                // The other end must see this one before it can close again.
                let given = give(thread, &pipe, flags);
                thread.hand_over();
                return given;
            }
            Err(error) if error.raw_os_error() != Some(ENXIO) => return Err(error.into()),
            _ => {}
        }
        let why = Pause::Outside("waits for the other end of a named pipe".into());
        if block::sleep_unwatched(thread, why, Instant::MAX) == Wake::Signalled {
            return Ok(Reply::Value(-ERESTARTSYS));
        }
        opened = opened.or_else(|_| open());
    }
}

pub(super) fn access(thread: &Thread, [a, b, ..]: Args) -> Outcome {
    let is_plain = thread.number() == SYS_access;
    let name = if is_plain { Name::read(thread, HERE, a) } else { Name::read(thread, a, b) }?;
    if name.text == PRELOAD_LIST.as_bytes() && thread.process.awaits_library() {
        return DONE;
    }
    thread.note_poll(&name.text);
    RESUME
}
