//! Two hosts, and a side channel in place of the TCP socket by which real ones would meet.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Deref;
use std::rc::Rc;

use super::*;

/// A program's device, to which it dereferences, and its line to the other program.
pub struct Host {
    context: Context,
    inbox: Rc<RefCell<Mailbox>>,
    outbox: Rc<RefCell<Mailbox>>,
}

#[derive(Default)]
struct Mailbox {
    letters: VecDeque<Box<dyn Any>>,
    /// What its owner sleeps on, while it waits for a letter.
    bell: Option<WaitSet>,
}

/// Runs a program on each of the hosts `server` and `client`.
pub fn two_hosts(
    fabric: SimBuilder,
    server: impl FnOnce(&Host) -> Outcome + 'static,
    client: impl FnOnce(&Host) -> Outcome + 'static,
) -> Result<(), SimError> {
    let mut sim = fabric.timeout(Duration::from_millis(200)).build()?;
    let (inbox, outbox) = (Rc::default(), Rc::default());
    let (to_server, to_client) = (Rc::clone(&inbox), Rc::clone(&outbox));
    sim.host("server", |context| server(&Host { context, inbox, outbox }));
    sim.host("client", |context| client(&Host { context, inbox: to_client, outbox: to_server }));
    sim.run()
}

impl Host {
    /// Gives the other program a value.
    pub fn tell(&self, value: impl Any) -> Result<()> {
        self.outbox.borrow_mut().letters.push_back(Box::new(value));
        let bell = self.outbox.borrow_mut().bell.take();
        bell.map_or(Ok(()), |bell| bell.set_alarm(Some(Instant::ZERO)))
    }

    /// Waits for the other program's next value.
    pub fn hear<T: Any>(&self) -> Result<T> {
        let bell = self.create_wait_set(&[])?;
        loop {
            if let Some(letter) = self.inbox.borrow_mut().letters.pop_front() {
                return Ok(*letter.downcast().expect("the programs agree on what they exchange"));
            }
            self.inbox.borrow_mut().bell = Some(bell.clone());
            self.wait(&[&bell], None)?;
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

impl Deref for Host {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}
