//! Output files that are written whole or not at all.

mod identity;

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

pub use self::identity::{Claims, is_standard_stream, resolve, same_file};
use crate::exit::{STDOUT_IS_TAKEN, Stop};

/// A file being written. Until it is committed, whatever had its name is untouched.
pub struct Output {
    /// As the user gave it.
    path: PathBuf,
    file: File,
    /// Where `file` goes when it is whole. A pipe or a device is written directly, and has none.
    target: Option<PathBuf>,
}

impl Output {
    /// Fails now if the file could not be written later. A named pipe waits for its reader.
    pub fn create(path: &Path) -> Result<Self, Stop> {
        Self::open(path).map_err(|why| Stop::Usage(unwritable(path, &why)))
    }

    fn open(path: &Path) -> io::Result<Self> {
        let direct = |file| Ok(Self { path: path.into(), file, target: None });
        // Even if that is a file: the shell has it open, perhaps to append.
        if let Some((file, is_stdout)) = identity::standard_stream(path) {
            STDOUT_IS_TAKEN.fetch_or(is_stdout, Ordering::Relaxed);
            return direct(file);
        }
        match OpenOptions::new().write(true).open(path) {
            Ok(file) if !file.metadata()?.is_file() => return direct(file),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::NotFound && names_a_file(path) => {}
            Err(error) => return Err(error),
        }
        // Replace what a link points to, not the link.
        let target = resolve(path);
        Ok(Self { path: path.into(), file: nameless_in(folder(&target))?, target: Some(target) })
    }

    pub fn writer(&self) -> Result<Box<dyn Write>, Stop> {
        let file = self.file.try_clone().map_err(|why| self.failure(&why))?;
        Ok(Box::new(BufWriter::with_capacity(1 << 16, file)))
    }

    /// Judges how writing to it went. A reader that has gone, as `head` does, is no error.
    pub fn check(&self, written: io::Result<()>) -> Result<(), Stop> {
        match written {
            Err(why) if why.kind() != ErrorKind::BrokenPipe => Err(self.failure(&why)),
            _ => Ok(()),
        }
    }

    fn failure(&self, why: &io::Error) -> Stop {
        Stop::Environment(unwritable(&self.path, why))
    }

    /// Writes all that it holds, and commits it.
    pub fn write(self, text: &str) -> Result<(), Stop> {
        self.check((&self.file).write_all(text.as_bytes()))?;
        self.commit()
    }

    pub fn commit(self) -> Result<(), Stop> {
        let Some(target) = &self.target else { return Ok(()) };
        replace(target, &self.file).map_err(|why| self.failure(&why))
    }
}

/// Fails if the file could not be written later.
pub fn check_writable(path: &Path) -> Result<(), Stop> {
    // Opening a named pipe and closing it again would end its reader.
    if identity::is_pipe(path) && identity::standard_stream(path).is_none() {
        return Ok(());
    }
    Output::create(path).map(drop)
}

/// Writes a file whole or not at all, once a run is over.
pub fn write(path: &Path, text: &str) -> Result<(), Stop> {
    Output::open(path).map_err(|why| Stop::Environment(unwritable(path, &why)))?.write(text)
}

/// A file with no name, so that a run that is killed leaves nothing behind. The folder is known to
/// have room for its first byte.
pub fn nameless_in(folder: &Path) -> io::Result<File> {
    let mut file = tempfile::tempfile_in(folder)?;
    file.write_all(b"\n")?;
    file.set_len(0)?;
    file.rewind()?;
    Ok(file)
}

pub fn unwritable(path: &Path, why: &io::Error) -> String {
    format!("cannot write {}: {why}", path.display())
}

fn replace(target: &Path, mut file: &File) -> io::Result<()> {
    let permissions = fs::metadata(target).map(|old| old.permissions()).ok();
    let settle = |file: &File| {
        permissions.iter().try_for_each(|old| file.set_permissions(old.clone()))?;
        file.sync_all()
    };
    settle(file)?;
    let names = tempfile::Builder::new();
    if let Ok(linked) = names.make_in(folder(target), |name| link(file, name)) {
        return Ok(linked.persist(target)?);
    }
    // `File::create_new` gives the usual permissions, where a temporary file's are private.
    let mut copy = names.make_in(folder(target), |name| File::create_new(name))?;
    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    settle(copy.as_file())?;
    copy.persist(target)?;
    Ok(())
}

/// Names a file that has no name, which spares a copy. Not every file system can.
#[cfg(target_os = "linux")]
fn link(file: &File, name: &Path) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, linkat};
    let open = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(CWD, open, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(not(target_os = "linux"))]
fn link(_: &File, _: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// Makes a write past `ulimit -f` fail, where it would kill the process. Unlike an ignored signal,
/// a handler is not passed on to programs.
pub fn survive_size_limit() {
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default());
}

fn names_a_file(path: &Path) -> bool {
    let ends_path = |name: &std::ffi::OsStr| {
        path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes())
    };
    path.file_name().is_some_and(ends_path)
}

fn folder(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}
