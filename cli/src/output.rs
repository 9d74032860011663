//! Output files that are written whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Seek};
use std::path::{Path, PathBuf};

/// A file being written. Until it is committed, whatever had its name is untouched.
pub struct Output {
    file: File,
    /// Where `file` goes when it is whole. A pipe or a device is written directly, and has none.
    target: Option<PathBuf>,
}

impl Output {
    /// Fails now if the file could not be written later.
    pub fn create(path: &Path) -> io::Result<Self> {
        let target = match OpenOptions::new().write(true).open(path) {
            Ok(file) if !file.metadata()?.is_file() => return Ok(Self { file, target: None }),
            // Replace what a link points to, not the link.
            Ok(_) => fs::canonicalize(path)?,
            Err(error) if error.kind() == ErrorKind::NotFound && names_a_file(path) => {
                std::path::absolute(path)?
            }
            Err(error) => return Err(error),
        };
        // It has no name, so a run that is killed leaves nothing behind.
        Ok(Self { file: tempfile::tempfile_in(folder(&target))?, target: Some(target) })
    }

    pub fn writer(&self) -> io::Result<BufWriter<File>> {
        self.file.try_clone().map(BufWriter::new)
    }

    pub fn commit(mut self) -> io::Result<()> {
        let Some(target) = &self.target else { return Ok(()) };
        // `File::create_new` gives the usual permissions, where a temporary file's are private.
        let mut copy = tempfile::Builder::new().make_in(folder(target), |p| File::create_new(p))?;
        if let Ok(old) = fs::metadata(target) {
            copy.as_file().set_permissions(old.permissions())?;
        }
        self.file.rewind()?;
        io::copy(&mut self.file, copy.as_file_mut())?;
        copy.as_file().sync_all()?;
        copy.persist(target)?;
        Ok(())
    }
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

pub fn same_file(a: &Path, b: &Path) -> bool {
    matches!((fs::canonicalize(a), fs::canonicalize(b)), (Ok(a), Ok(b)) if a == b)
}
