//! The start barrier: the processes of one run find each other, and check that they agree.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use super::RunError;
use super::bootstrap::{Addresses, DEFAULT_PORT};
use super::mesh::{Mesh, Message, receive, send};
use crate::Scenario;
use crate::input::suggest::quote;

const RETRY: Duration = Duration::from_millis(20);
/// How long one attempt to connect, write or hear a greeting may hold up the others.
const PATIENCE: Duration = Duration::from_secs(2);

/// Returns in every process at about the same time.
pub(super) fn gather(
    addresses: &Addresses,
    scenario: &Scenario,
    device_ip: impl FnOnce() -> verbsim_verbs::Result<IpAddr>,
) -> Result<Mesh, RunError> {
    if addresses.peers.is_empty() {
        return Ok(Mesh::default());
    }
    let own = addresses.own.map_or_else(|| device_ip().map(|ip| (ip, DEFAULT_PORT).into()), Ok);
    let own = own.map_err(|error| RunError::Environment(error.to_string()))?;
    let listen = || TcpListener::bind(own).and_then(|l| l.set_nonblocking(true).map(|()| l));
    let listener = listen().map_err(|why| {
        let advice = "to choose another address or port, give this host a --peer of its own";
        RunError::Environment(format!("cannot listen on {own}: {why}; {advice}"))
    })?;
    let nonce = RandomState::new().hash_one(own);
    let mut mesh = Mesh::default();
    mesh.run = nonce;
    let barrier = Barrier {
        addresses,
        scenario,
        fingerprint: scenario.fingerprint(),
        own,
        nonce,
        deadline: Instant::now() + addresses.timeout,
        mesh,
        mismatch: None,
    };
    barrier.pass(&listener)
}

struct Barrier<'a> {
    addresses: &'a Addresses,
    scenario: &'a Scenario,
    fingerprint: String,
    own: SocketAddr,
    nonce: u64,
    deadline: Instant,
    mesh: Mesh,
    mismatch: Option<String>,
}

impl Barrier<'_> {
    fn pass(mut self, listener: &TcpListener) -> Result<Mesh, RunError> {
        loop {
            self.call_peers();
            while let Ok((stream, _)) = listener.accept() {
                self.admit(stream);
            }
            let absent = self.absent();
            let late = Instant::now() >= self.deadline;
            match self.mismatch {
                // The run then ends as it starts, with a report that says why.
                _ if self.scenario.is_stopped() => return Ok(Mesh::default()),
                Some(mismatch) if late || absent.is_empty() => {
                    return Err(RunError::Usage(mismatch));
                }
                _ if absent.is_empty() => return self.go(),
                _ if late => return Err(self.timed_out(&absent)),
                _ => thread::sleep(RETRY),
            }
        }
    }

    fn call_peers(&mut self) {
        for (&to, addr) in &self.addresses.peers {
            let (from, scenario) = (self.addresses.host, self.fingerprint.clone());
            let call = || {
                let mut stream = TcpStream::connect_timeout(addr, PATIENCE)?;
                stream.set_nodelay(true)?;
                stream.set_write_timeout(Some(PATIENCE))?;
                send(&mut stream, &Message::Hello { from, to, scenario, nonce: self.nonce })?;
                io::Result::Ok(stream)
            };
            if !self.mesh.outgoing.contains_key(&to)
                && let Ok(stream) = call()
            {
                self.mesh.outgoing.insert(to, stream);
            }
        }
    }

    /// Anything that does not greet like a verbsim is dropped.
    fn admit(&mut self, stream: TcpStream) {
        let mut stream = BufReader::new(stream);
        let hello = receive(&mut stream, Some(PATIENCE));
        let Ok(Message::Hello { from, to, scenario, nonce }) = hello else { return };
        let (caller, callee) = (self.name(from), self.name(to));
        let mismatch = if scenario != self.fingerprint {
            "another process has a different scenario, seed or version of verbsim".into()
        } else if to != self.addresses.host {
            format!("{caller} looked for {callee} at this host's address, {}; see --peer", self.own)
        } else if !self.addresses.peers.contains_key(&from)
            || self.mesh.incoming.contains_key(&from)
        {
            format!("two processes play {caller}; see --as")
        } else {
            self.mesh.run = self.mesh.run.wrapping_add(nonce);
            self.mesh.incoming.insert(from, stream);
            return;
        };
        // Stay long enough to greet the other process, so that it can say the same.
        self.deadline = self.deadline.min(Instant::now() + PATIENCE);
        self.mismatch.get_or_insert(mismatch);
    }

    /// What is amiss with each peer that is not yet connected both ways.
    fn absent(&self) -> Vec<String> {
        let amiss = |(host, addr): (&usize, &SocketAddr)| {
            let name = self.name(*host);
            if !self.mesh.outgoing.contains_key(host) {
                return Some(format!("{name} does not answer at {addr}"));
            }
            let heard = self.mesh.incoming.contains_key(host);
            (!heard).then(|| format!("{name} has not connected to {}", self.own))
        };
        self.addresses.peers.iter().filter_map(amiss).collect()
    }

    fn go(mut self) -> Result<Mesh, RunError> {
        self.mesh.broadcast(&Message::Go);
        let wait = self.deadline.saturating_duration_since(Instant::now()) + PATIENCE;
        let stalled = self.mesh.incoming.iter_mut().find_map(|(host, stream)| {
            (!matches!(receive(stream, Some(wait)), Ok(Message::Go))).then_some(*host)
        });
        let Some(host) = stalled else { return Ok(self.mesh) };
        let name = self.name(host);
        Err(RunError::Environment(format!("{name} did not pass the start barrier; see its output")))
    }

    fn timed_out(&self, absent: &[String]) -> RunError {
        let (timeout, absent) = (self.addresses.timeout, absent.join("; "));
        RunError::Environment(format!(
            "the start barrier timed out after {timeout:?}: {absent}. \
             Start every host's process, and check each --peer and any firewall"
        ))
    }

    fn name(&self, host: usize) -> String {
        self.scenario.hosts.get(host).map_or("an unknown host".into(), |host| quote(&host.name))
    }
}
