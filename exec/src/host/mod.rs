//! What each host has to itself, as a machine would, from one boot to the next.

mod abstract_names;
mod claims;
mod file_times;
mod folder;
mod id_lock;
mod inodes;
mod ipc;
mod listings;
mod sysfs;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use verbsim_sim::guest::Machine;

pub(crate) use self::abstract_names::AbstractNames;
pub(crate) use self::claims::Claims;
pub(crate) use self::file_times::FileTimes;
use self::folder::{Folder, Mirror, Node};
pub(crate) use self::id_lock::IdLock;
pub(crate) use self::inodes::Inodes;
pub(crate) use self::ipc::Keys;
pub(crate) use self::listings::Listings;

/// The one place of a host's own that its programs may change.
const SHARED_MEMORY: &str = "dev/shm";
/// The files that tell one machine from another.
const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";
const MACHINE_IDS: [&str; 2] = ["etc/machine-id", "var/lib/dbus/machine-id"];
const NAMES: [&str; 2] = ["etc/hostname", "proc/sys/kernel/hostname"];

pub(crate) struct Hosts {
    machine: Machine,
    inodes: Rc<Inodes>,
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

/// Whether a path, without its root and with no link in it, is in what each host has its own of.
fn is_own(path: &Path) -> bool {
    let own = [SHARED_MEMORY, BOOT_ID].iter().chain(&MACHINE_IDS).chain(&NAMES);
    own.chain(&sysfs::FOLDERS).any(|own| path.starts_with(own))
}

impl Hosts {
    pub fn new(machine: Machine, inodes: Rc<Inodes>) -> Self {
        Self { machine, inodes, boots: RefCell::default(), folder: OnceCell::new() }
    }

    /// Where a host's program finds an absolute path, if the way there leads through anything of the
    /// host's own. A link at its end counts if the call `follows` it.
    pub fn locate(&self, host: &Rc<str>, path: &Path, follows: bool) -> io::Result<Option<Place>> {
        const MOST_LINKS: u32 = 40;
        let backwards = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut ahead, mut walked, mut links) = (backwards(path), PathBuf::new(), 0);
        let (mut root, mut is_fresh) = (None, false);
        let mut real = |walked: &Path| -> io::Result<PathBuf> {
            if is_own(walked) && root.is_none() {
                root = Some(self.root(host)?);
            }
            let is_in = |folder: &&str| walked.starts_with(folder);
            if sysfs::FOLDERS.iter().any(is_in) && !std::mem::replace(&mut is_fresh, true) {
                self.refresh(host)?;
            }
            Ok(root.as_deref().filter(|_| is_own(walked)).unwrap_or("/".as_ref()).join(walked))
        };
        while let Some(part) = ahead.pop() {
            match part.as_bytes() {
                b"/" => walked.clear(),
                b"." => {}
                b".." if !walked.starts_with("proc") => _ = walked.pop(),
                _ => {
                    walked.push(part);
                    let place = real(&walked)?;
                    // The links in `/proc` depend on who asks.
                    let may_be_link = (follows || !ahead.is_empty()) && !walked.starts_with("proc");
                    let target = may_be_link.then(|| fs::read_link(place).ok()).flatten();
                    if let Some(target) = target.filter(|_| links < MOST_LINKS) {
                        walked.pop();
                        ahead.extend(backwards(&target));
                        links += 1;
                    }
                }
            }
        }
        let place = real(&walked)?;
        let is_writable = !is_own(&walked) || walked.starts_with(SHARED_MEMORY);
        Ok(root.map(|_| Place { real: place, is_writable }))
    }

    /// That of a host's tree.
    fn root(&self, host: &Rc<str>) -> io::Result<PathBuf> {
        let (mut boots, restarts) = (self.boots.borrow_mut(), self.machine.restarts(host));
        if boots.get(host).is_none_or(|(known, _)| *known != restarts) {
            boots.insert(Rc::clone(host), (restarts, self.boot(host, restarts)?));
        }
        Ok(boots[host].1.root().into())
    }

    /// Brings the files that describe a host's devices up to date.
    fn refresh(&self, host: &str) -> io::Result<()> {
        let nodes = || sysfs::nodes(&self.machine.devices(host));
        self.boots.borrow_mut().get_mut(host).map_or(Ok(()), |(_, it)| it.update(nodes()))
    }

    fn boot(&self, host: &str, restarts: u32) -> io::Result<Mirror> {
        let folder = match self.folder.get() {
            Some(folder) => folder,
            None => Folder::new().map(|folder| self.folder.get_or_init(|| folder))?,
        };
        let [high, low] = identity(&self.machine, host, "machine id", 0);
        let boot_id = uuid(identity(&self.machine, host, "boot id", restarts));
        let ids = MACHINE_IDS.map(|path| (path, format!("{high:016x}{low:016x}\n")));
        let names = NAMES.map(|path| (path, format!("{host}\n")));
        let texts = ids.into_iter().chain(names).chain([(BOOT_ID, boot_id)]);
        let files = texts.map(|(path, text)| (path, Node::File(text)));
        folder.mirror(Rc::clone(&self.inodes), files.chain([(SHARED_MEMORY, Node::Scratch)]))
    }

    /// The path by which programs know a real one, if that is in a host's tree.
    pub fn shown_path(&self, real: &Path) -> Option<PathBuf> {
        let mut below = real.strip_prefix(self.folder.get()?.path()).ok()?.components();
        below.next().map(|_| Path::new("/").join(below))
    }

    /// Whether any program may have a real path of a host's tree.
    pub fn has_trees(&self) -> bool {
        self.folder.get().is_some()
    }
}
