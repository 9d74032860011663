//! What each host has to itself, as a machine would, from one boot to the next.

mod folder;
mod ipc;
mod sysfs;
mod twin;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use verbsim_sim::guest::Machine;

use self::folder::{Folder, Mirror, Node};
pub(crate) use self::ipc::Keys;
pub(crate) use self::twin::Twins;

/// The one place of a host's own that its programs may change.
const SHARED_MEMORY: &str = "dev/shm";
/// The files that tell one machine from another.
const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";
const MACHINE_IDS: [&str; 2] = ["etc/machine-id", "var/lib/dbus/machine-id"];
const NAMES: [&str; 2] = ["etc/hostname", "proc/sys/kernel/hostname"];

#[derive(Default)]
pub(crate) struct Hosts {
    /// By name, with the count of restarts that each is of.
    boots: RefCell<BTreeMap<Rc<str>, (u32, Mirror)>>,
    /// It holds a tree for each boot, and is made when the first is needed.
    folder: OnceCell<Folder>,
}

/// Where one of a host's own paths really is.
pub(crate) struct Place {
    pub real: PathBuf,
    pub is_writable: bool,
}

/// A number that stands for a host, or with its count of restarts for one of its boots.
pub(crate) fn identity(machine: &Machine, host: &str, purpose: &str, restarts: u32) -> [u64; 2] {
    [0, 1]
        .map(|half| machine.draw(&format!("{purpose} of {host}"), u64::from(restarts) << 1 | half))
}

/// One of version 4, as a line.
pub(crate) fn uuid([high, low]: [u64; 2]) -> String {
    let hex = format!("{:016x}{:016x}", high & !0xF000 | 0x4000, low >> 2 | 1 << 63);
    format!("{}-{}-{}-{}-{}\n", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

/// An absolute path without its root, if it leads into what each host has its own of.
fn own_part(path: &Path) -> Option<PathBuf> {
    let (mut walked, mut parts) = (PathBuf::new(), path.components());
    while let Some(part) = parts.next() {
        match part {
            Component::Normal(name) => walked.push(name),
            Component::ParentDir => _ = walked.pop(),
            _ => {}
        }
        let own = [SHARED_MEMORY, BOOT_ID].iter().chain(&MACHINE_IDS).chain(&NAMES);
        if own.chain(&sysfs::FOLDERS).any(|own| walked.as_os_str() == *own) {
            // What follows may go through links, which are the kernel's to follow.
            walked.extend(parts);
            return Some(walked);
        }
    }
    None
}

impl Hosts {
    /// Where a host's program finds an absolute path, unless all hosts share that. Files that
    /// describe the host are brought up to date.
    pub fn locate(
        &self,
        machine: &Machine,
        host: &Rc<str>,
        path: &Path,
    ) -> Option<io::Result<Place>> {
        let own = own_part(path)?;
        let is_writable = own.starts_with(SHARED_MEMORY);
        let (mut boots, restarts) = (self.boots.borrow_mut(), machine.restarts(host));
        let place = || {
            if boots.get(host).is_none_or(|(known, _)| *known != restarts) {
                boots.insert(Rc::clone(host), (restarts, self.boot(machine, host, restarts)?));
            }
            let (_, mirror) = boots.get_mut(host).ok_or(io::ErrorKind::NotFound)?;
            if sysfs::FOLDERS.iter().any(|folder| own.starts_with(folder)) {
                mirror.update(sysfs::nodes(&machine.devices(host)))?;
            }
            Ok(Place { real: mirror.root().join(own), is_writable })
        };
        Some({ place }())
    }

    fn boot(&self, machine: &Machine, host: &str, restarts: u32) -> io::Result<Mirror> {
        let folder = match self.folder.get() {
            Some(folder) => folder,
            None => Folder::new().map(|folder| self.folder.get_or_init(|| folder))?,
        };
        let [high, low] = identity(machine, host, "machine id", 0);
        let texts =
            (MACHINE_IDS.map(|path| (path, format!("{high:016x}{low:016x}\n"))).into_iter())
                .chain(NAMES.map(|path| (path, format!("{host}\n"))))
                .chain([(BOOT_ID, uuid(identity(machine, host, "boot id", restarts)))]);
        let files = texts.map(|(path, text)| (path, Node::File(text)));
        folder.mirror(files.chain([(SHARED_MEMORY, Node::Scratch)]))
    }

    /// The path by which programs know a real one, if that is in a host's tree.
    pub fn disguise(&self, real: &Path) -> Option<PathBuf> {
        let mut below = real.strip_prefix(self.folder.get()?.path()).ok()?.components();
        below.next().map(|_| Path::new("/").join(below))
    }

    /// Whether any program may have a real path of a host's tree.
    pub fn has_trees(&self) -> bool {
        self.folder.get().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_a_hosts_own_however_it_is_spelt() {
        for (path, own) in [
            ("/dev/shm", Some("dev/shm")),
            ("//dev/./shm//a", Some("dev/shm/a")),
            ("/usr/../dev/shm/a", Some("dev/shm/a")),
            ("/sys/class/infiniband/x/../..", Some("sys/class/infiniband/x/../..")),
            ("/dev/shmem", None),
            ("/home/dev/shm", None),
            ("/sys/class", None),
        ] {
            assert_eq!(own_part(path.as_ref()).as_deref(), own.map(Path::new), "{path}");
        }
    }
}
