//! The file in which a sweep keeps its runs until its results are written.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Once;

use verbsim_scenarios::search::{Results, Shard, Store};
use verbsim_view::printable;

use crate::{exit, output};

pub struct ProgressFile(PathBuf);

impl ProgressFile {
    pub fn new(folder: &Path, shard: Option<Shard>) -> Self {
        Self(folder.join(Results::progress_file_name(shard)))
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Store for ProgressFile {
    fn load(&self) -> Option<Vec<u8>> {
        self.0.is_file().then(|| fs::read(&self.0).unwrap_or_default())
    }

    /// A full disk need not end the sweep, whose results are printed too.
    fn save(&self, text: &str) {
        static WARNED: Once = Once::new();
        if let Err(stop) = output::write(&self.0, text) {
            let why = printable(stop.message().unwrap_or_default());
            WARNED
                .call_once(|| exit::note(&format!("warning: {why}; it may not resume from here")));
        }
    }

    fn tell(&self, resumed: Result<u64, String>) {
        let path = self.0.display();
        exit::note(&printable(&match resumed {
            Ok(runs) => format!("resuming after the {runs} runs in {path}"),
            Err(how) => format!("starting again, without {path}: it {how}"),
        }));
    }
}
