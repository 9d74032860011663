//! Offers the drop-in library to programs. Nothing has a name on any disk.
//!
//! On simulated time the scheduler answers the dynamic loader's own look at `/etc/ld.so.preload`,
//! so a program's environment has no say. On the real clock no `open` is caught, and each program
//! gets `LD_PRELOAD`, with paths through this process's entries in `/proc`.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process;
use std::sync::{Arc, Mutex, PoisonError};

use verbsim_dropin::IMAGES;

use crate::os;

pub(crate) const PRELOAD_LIST: &str = "/etc/ld.so.preload";
/// An image's name follows it.
const FOLDER: &str = "/dev/verbsim/";

pub(crate) struct Library(Vec<(&'static str, File)>);

impl Library {
    /// Every run of this process shares one. A call waits for another thread that is making it.
    pub fn get() -> io::Result<Arc<Self>> {
        static SHARED: Mutex<Option<Arc<Library>>> = Mutex::new(None);
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let library = shared.clone().map_or_else(|| Self::new().map(Arc::new), Ok)?;
        Ok(Arc::clone(shared.insert(library)))
    }

    fn new() -> io::Result<Self> {
        let load = |&(name, image): &(&'static str, &[u8])| {
            let mut file = os::memory_file(c"verbsim-library")?;
            file.write_all(image).map(|()| (name, file))
        };
        IMAGES.iter().map(load).collect::<io::Result<_>>().map(Self)
    }

    /// What the loader is to find in [`PRELOAD_LIST`]: the images, then the machine's own list.
    pub fn preload_list(&self) -> Vec<u8> {
        let ours = self.0.iter().flat_map(|(name, _)| format!("{FOLDER}{name}\n").into_bytes());
        ours.chain(fs::read(PRELOAD_LIST).unwrap_or_default()).collect()
    }

    /// Opens the image that the list has at this path, if it has one.
    pub fn open(&self, path: &[u8]) -> Option<io::Result<File>> {
        let wanted = path.strip_prefix(FOLDER.as_bytes())?;
        let (_, file) = self.0.iter().find(|(name, _)| name.as_bytes() == wanted)?;
        Some(File::open(format!("/proc/self/fd/{}", file.as_raw_fd())))
    }

    /// Whether a file is one of the images.
    pub fn has(&self, file: &Metadata) -> bool {
        let is_same = |own: Metadata| (own.dev(), own.ino()) == (file.dev(), file.ino());
        self.0.iter().any(|(_, image)| image.metadata().is_ok_and(is_same))
    }

    /// The images, as `LD_PRELOAD` takes them.
    pub fn paths(&self) -> String {
        let path =
            |(_, file): &(_, File)| format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd());
        self.0.iter().map(path).collect::<Vec<_>>().join(" ")
    }
}
