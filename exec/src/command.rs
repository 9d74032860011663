//! Finds a command's program, and whether it can run here.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::ExecError::Usage;
use crate::{Command, ExecError, elf, os};

impl Command {
    /// Finds the program, and gives its path if it can run here.
    pub fn check(&self) -> Result<PathBuf, ExecError> {
        let name = self.argv.first().ok_or_else(|| Usage("the command is empty".into()))?;
        if let Some(cwd) = self.cwd.as_ref().filter(|cwd| !cwd.is_dir()) {
            return Err(Usage(format!("there is no folder {} to start in", cwd.display())));
        }
        let path = self.find(name)?;
        match obstacle(&path) {
            Some(problem) => Err(Usage(format!("{} {problem}", path.display()))),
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
                    Err(Usage(format!("there is no program {shown}")))
                }
                Err(error) => Err(Usage(format!("cannot run {shown}: {error}"))),
                Ok(_) if is_program(&path) => Ok(path),
                Ok(_) => Err(Usage(format!("{shown} is not executable"))),
            };
        }
        let own = self.env.iter().rfind(|(key, _)| key == "PATH").map(|(_, path)| path.clone());
        let folders = own.or_else(|| env::var_os("PATH")).unwrap_or_else(|| "/usr/bin:/bin".into());
        let mut places = env::split_paths(&folders).map(|folder| from_cwd(folder.join(name)));
        places.find(|path| is_program(path)).ok_or_else(|| {
            let here = is_program(&from_cwd(name.into()));
            let advice = if here { format!("; did you mean ./{shown}?") } else { String::new() };
            Usage(format!("there is no program \"{shown}\" on the PATH{advice}"))
        })
    }
}

fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

fn obstacle(path: &Path) -> Option<&'static str> {
    let file = File::open(path).ok()?;
    let metadata = file.metadata().ok()?;
    let sets_user = metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != os::user();
    let privilege = sets_user.then_some("is set-user-ID, and no program gains privilege in a run");
    elf::inspect(&file).obstacle.or(privilege)
}
