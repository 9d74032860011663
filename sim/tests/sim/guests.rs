//! Stand-ins for unmodified programs, which drive the seam as the coordinator does.

use std::rc::Rc;

use verbsim_sim::guest::{Guest, Machine, Memory, Span};

struct NoMemory;

impl Memory for NoMemory {
    fn gather(&self, _: &[Span], _: &mut Vec<u8>) {}
    fn scatter(&self, _: &[Span], _: &[u8]) {}
}

/// Starts a process with no thread.
pub fn process(machine: &Machine, host: &str, program: &str) -> Rc<Guest> {
    Rc::new(machine.start(host, program, Box::new(NoMemory)).unwrap())
}

/// Starts a process with this many threads, each of which is told its number.
pub fn start(
    machine: &Machine,
    (host, program): (&str, &str),
    threads: usize,
    body: impl Fn(&Guest, usize) + 'static,
) {
    let (guest, body) = (process(machine, host, program), Rc::new(body));
    for thread in 0..threads {
        let (own, body) = (Rc::clone(&guest), Rc::clone(&body));
        guest.spawn(move || body(&own, thread)).unwrap();
    }
}
