//! Serves the drop-in's requests and netlink's for a fuzzer, with no real process and no system call.

use verbsim_dropin::protocol::{self, Request};
use verbsim_sim::Sim;
use verbsim_sim::guest::{Guest, Machine, Memory};
use verbsim_verbs::Result;

use crate::ip;
use crate::serve::{cm, log, verbs};

/// The datagrams that answer one from a host's netlink socket of this protocol and port.
pub fn netlink(sim: &Sim, host: &str, (protocol, port): (i32, u32), asked: &[u8]) -> Vec<Vec<u8>> {
    ip::answer_netlink(protocol, (&Machine::of(sim), host), port, asked)
}

/// A process that exists only in the simulation.
#[allow(missing_debug_implementations)]
pub struct SimulatedProcess {
    machine: Machine,
    guest: Guest,
    verbs: verbs::State,
}

impl SimulatedProcess {
    /// Starts it on a host, with no thread.
    pub fn start(sim: &Sim, host: &str, memory: Box<dyn Memory>) -> Result<Self> {
        let machine = Machine::of(sim);
        let guest = machine.start(host, "fuzzed", memory)?;
        Ok(Self { machine, guest, verbs: verbs::State::default() })
    }

    /// Its process in the simulation.
    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    /// Serves a log, and gives its last request's outcome and reply; or `None` if it is malformed.
    ///
    /// Apart from `Yield`, it takes only the requests of libibverbs and librdmacm. The others
    /// reach real pipes, signals and sockets.
    pub fn replay(&self, log: &[u8], reply: &mut Vec<u8>) -> Option<Result<()>> {
        log::replay(&self.machine, log, |code, body| {
            reply.clear();
            match code.to_be_bytes() {
                [protocol::verbs::FAMILY, _] => self.verbs.serve(&self.guest, code, body, reply),
                [protocol::cm::FAMILY, _] => cm::serve(&self.guest, code, body, reply),
                _ => {
                    (code == protocol::system::Yield::CODE).then(|| self.machine.catch_up()).map(Ok)
                }
            }
        })
    }

    /// Appends at most `room` bytes of news, and says whether more may be left.
    pub fn news(&self, news: &mut Vec<u8>, room: usize) -> bool {
        self.verbs.news(&self.guest, news, room)
    }
}
