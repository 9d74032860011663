//! Keeps runs that have the same process ids from naming files at the same time.
//!
//! Those are runs of one seed and the same commands, as an exploration makes side by side. Their
//! programs would pick the same "unique" names. So the first file that one makes waits, by the wall
//! clock alone, until any such run that has made one has ended.

use std::cell::OnceCell;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

pub(crate) struct IdLock {
    /// The id before the run's first, if its ids follow from its seed.
    last_id: Option<u32>,
    /// A socket's name is a lock that needs no file, and ends with its holder.
    claim: OnceCell<Option<UnixDatagram>>,
}

impl IdLock {
    pub fn new(last_id: Option<u32>) -> Self {
        Self { last_id, claim: OnceCell::new() }
    }

    pub fn acquire(&self, gives_up: impl Fn() -> bool) {
        self.claim.get_or_init(|| {
            let name = format!("verbsim/{}/{}", crate::os::user(), self.last_id?);
            let address = SocketAddr::from_abstract_name(name).ok()?;
            loop {
                match UnixDatagram::bind_addr(&address) {
                    Err(error) if error.kind() == io::ErrorKind::AddrInUse && !gives_up() => {
                        std::thread::sleep(Duration::from_millis(2));
                    }
                    claimed => return claimed.ok(),
                }
            }
        });
    }
}
