//! System V's keys and the names of POSIX message queues, of which each boot of each host has its own.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CStr, c_int, c_long};
use std::hash::{BuildHasher, RandomState};

use verbsim_sim::guest::Machine;

use crate::os;

pub(crate) struct Keys {
    /// Where the run has no namespace: what keeps it apart from the machine and from other runs.
    salt: Option<u64>,
    /// The calls and keys that may then have made something.
    used: RefCell<BTreeSet<(c_long, c_int)>>,
    named: RefCell<BTreeSet<Vec<u8>>>,
}

impl Keys {
    pub fn new(has_namespace: bool) -> Self {
        let salt = (!has_namespace).then(|| RandomState::new().hash_one(()));
        Self { salt, used: RefCell::default(), named: RefCell::default() }
    }

    fn mask(&self, machine: &Machine, host: &str) -> c_int {
        let [mask, _] = super::identity(machine, host, "keys", machine.restarts(host));
        (mask ^ self.salt.unwrap_or(0)) as c_int
    }

    /// The name to give the kernel for one of a host's queues, with a zero at its end.
    pub fn real_name(&self, machine: &Machine, host: &str, name: &[u8]) -> Vec<u8> {
        let real = [format!("{:08x}", self.mask(machine, host)).as_bytes(), name, &[0]].concat();
        self.named.borrow_mut().extend(self.salt.map(|_| real.clone()));
        real
    }

    /// The key to give the kernel's `call` for one of a host's.
    pub fn real(&self, machine: &Machine, host: &str, call: c_long, key: c_int) -> c_int {
        let real = self.shown(machine, host, key);
        self.used.borrow_mut().extend(self.salt.filter(|_| real != key).map(|_| (call, real)));
        real
    }

    /// The key by which a host knows one of the kernel's, and the other way round.
    pub fn shown(&self, machine: &Machine, host: &str, key: c_int) -> c_int {
        let mask = self.mask(machine, host);
        // These two keep their places, so that no key becomes the private one.
        if key == libc::IPC_PRIVATE || key == mask { key } else { key ^ mask }
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        self.used.get_mut().iter().for_each(|&(call, key)| os::remove_ipc_object(call, key));
        let names = self.named.get_mut().iter().flat_map(|name| CStr::from_bytes_with_nul(name));
        names.for_each(os::remove_message_queue);
    }
}
