//! Finds a command's program, and whether the library can get into it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::{Command, ExecError, os};

impl Command {
    /// Finds the program, and gives its path if the library can be preloaded into it.
    pub fn check(&self) -> Result<PathBuf, ExecError> {
        let name = self.argv.first().ok_or_else(|| usage("the command is empty".into()))?;
        if let Some(cwd) = self.cwd.as_ref().filter(|cwd| !cwd.is_dir()) {
            return Err(usage(format!("there is no folder {} to start in", cwd.display())));
        }
        let path = self.find(name)?;
        match obstacle(&path) {
            Some(problem) => Err(usage(format!("{} {problem}", path.display()))),
            None => Ok(path),
        }
    }

    fn find(&self, name: &OsStr) -> Result<PathBuf, ExecError> {
        let from_cwd = |path: PathBuf| {
            let path = self.cwd.as_ref().map_or_else(|| path.clone(), |cwd| cwd.join(&path));
            std::path::absolute(&path).unwrap_or(path)
        };
        let shown = name.display();
        if name.as_bytes().contains(&b'/') {
            let path = from_cwd(name.into());
            return match fs::metadata(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    Err(usage(format!("there is no program {shown}")))
                }
                Err(error) => Err(usage(format!("cannot run {shown}: {error}"))),
                Ok(_) if is_program(&path) => Ok(path),
                Ok(_) => Err(usage(format!("{shown} is not executable"))),
            };
        }
        let own = self.env.iter().rfind(|(key, _)| key == "PATH").map(|(_, path)| path.clone());
        let folders = own.or_else(|| env::var_os("PATH")).unwrap_or_else(|| "/usr/bin:/bin".into());
        let mut places = env::split_paths(&folders).map(|folder| from_cwd(folder.join(name)));
        places.find(|path| is_program(path)).ok_or_else(|| {
            let here = is_program(&from_cwd(name.into()));
            let advice = if here { format!("; did you mean ./{shown}?") } else { String::new() };
            usage(format!("there is no program \"{shown}\" on the PATH{advice}"))
        })
    }
}

fn usage(message: String) -> ExecError {
    ExecError::Usage(message)
}

fn is_program(path: &Path) -> bool {
    path.is_file() && os::may_execute(path)
}

/// What would keep the dynamic loader from preloading into it. A script is its interpreter's affair.
fn obstacle(path: &Path) -> Option<&'static str> {
    const PT_INTERP: u32 = 3;
    const X86_64: u16 = 62;
    const SETS_USER: u32 = 0o4000;
    let file = File::open(path).ok()?;
    if read(&file, 0)? != *b"\x7FELF" {
        return None;
    }
    if read(&file, 4)? != [2] || u16::from_le_bytes(read(&file, 18)?) != X86_64 {
        return Some("is not an x86-64 program");
    }
    let table = u64::from_le_bytes(read(&file, 32)?);
    let [size, count] = [54, 56].map(|at| read(&file, at).map(u16::from_le_bytes).map(u64::from));
    let (size, count) = (size?, count?);
    let kind = |index: u64| read(&file, table.checked_add(index * size)?).map(u32::from_le_bytes);
    if !(0..count).any(|index| kind(index) == Some(PT_INTERP)) {
        return Some(
            "is statically linked, so verbsim cannot put its library into it; link it dynamically",
        );
    }
    let metadata = file.metadata().ok()?;
    (metadata.mode() & SETS_USER != 0 && metadata.uid() != os::user())
        .then_some("is set-user-ID, so the loader will not put verbsim's library into it")
}

fn read<const N: usize>(file: &File, at: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
}
