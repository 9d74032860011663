//! Two hosts, and a side channel in place of the TCP socket by which real ones would meet.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::*;

/// A program's device, to which it dereferences, and its line to the other program.
#[derive(derive_more::Deref)]
pub struct Host {
    #[deref]
    context: Context,
    inbox: Rc<RefCell<Mailbox>>,
    outbox: Rc<RefCell<Mailbox>>,
}

#[derive(Default)]
struct Mailbox {
    messages: VecDeque<Box<dyn Any>>,
    /// What its owner sleeps on, while it waits for a message.
    waker: Option<WaitSet>,
}

/// Runs a program on each of the hosts `server` and `client`.
pub fn two_hosts(
    fabric: SimBuilder,
    server: fn(&Host, bool) -> Outcome,
    client: fn(&Host, bool) -> Outcome,
    fixed: bool,
) -> Result<(), SimError> {
    let mut sim = fabric.timeout(Duration::from_millis(200)).build()?;
    let [one, other]: [Rc<RefCell<Mailbox>>; 2] = Default::default();
    let ends = [("server", server, one.clone(), other.clone()), ("client", client, other, one)];
    for (name, program, inbox, outbox) in ends {
        sim.host(name, move |context| program(&Host { context, inbox, outbox }, fixed));
    }
    sim.run()
}

impl Host {
    /// Gives the other program a value.
    pub fn tell(&self, value: impl Any) -> Result<()> {
        self.outbox.borrow_mut().messages.push_back(Box::new(value));
        let waker = self.outbox.borrow_mut().waker.take();
        waker.map_or(Ok(()), |waker| waker.set_alarm(Some(Instant::ZERO)))
    }

    /// Waits for the other program's next value.
    pub fn hear<T: Any>(&self) -> Result<T> {
        let waker = self.create_wait_set(&[])?;
        loop {
            if let Some(message) = self.inbox.borrow_mut().messages.pop_front() {
                return Ok(*message.downcast().expect("the programs agree on what they exchange"));
            }
            self.inbox.borrow_mut().waker = Some(waker.clone());
            self.wait(&[&waker], None)?;
        }
    }

    /// Gives a value, and waits for the other program's.
    pub fn swap<T: Any>(&self, value: T) -> Result<T> {
        self.tell(value)?;
        self.hear()
    }

    /// Waits until the other program has called this too.
    pub fn barrier(&self) -> Result<()> {
        self.swap(())
    }
}
