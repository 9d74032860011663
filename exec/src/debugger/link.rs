//! The connection to gdb.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use gdbstub::conn::Connection;
use gdbstub::stub::state_machine::GdbStubStateMachine as Stub;
use gdbstub::stub::{GdbStub, MultiThreadStopReason};

use super::target::Inferior;
use crate::os;

pub(super) type Reason = MultiThreadStopReason<u64>;

struct Output(BufWriter<UnixStream>);

impl Connection for Output {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.0.write_all(&[byte])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(super) struct Link {
    stub: Stub<'static, Inferior, Output>,
    input: BufReader<UnixStream>,
    pub socket: Rc<OwnedFd>,
}

impl Link {
    /// Serves gdb until it lets the program go on. Like the rest, it gives `None` if gdb has left.
    pub fn open(socket: UnixStream, inferior: &mut Inferior) -> Option<Self> {
        let output = Output(BufWriter::new(socket.try_clone().ok()?));
        let stub = GdbStub::new(output).run_state_machine(inferior).ok()?;
        let input = BufReader::new(socket.try_clone().ok()?);
        Self { stub, input, socket: Rc::new(socket.into()) }.serve(inferior)
    }

    /// Whether gdb has spoken while the program runs, as it does only to interrupt it.
    pub fn is_called(&self) -> bool {
        !self.input.buffer().is_empty() || os::is_readable(&self.socket)
    }

    /// Tells it of a stop, and serves it again.
    pub fn report(mut self, inferior: &mut Inferior, reason: Reason) -> Option<Self> {
        // This stop answers any interruption.
        while self.is_called() {
            self.input.read_exact(&mut [0]).ok()?;
        }
        let Stub::Running(running) = self.stub else { return None };
        Self { stub: running.report_stop(inferior, reason).ok()?, ..self }.serve(inferior)
    }

    fn serve(mut self, inferior: &mut Inferior) -> Option<Self> {
        loop {
            self.stub = match self.stub {
                Stub::Idle(mut idle) => {
                    let mut byte = [0];
                    idle.borrow_conn()
                        .flush()
                        .and_then(|()| self.input.read_exact(&mut byte))
                        .ok()?;
                    idle.incoming_data(inferior, byte[0]).ok()?
                }
                Stub::CtrlCInterrupt(it) => it.interrupt_handled(inferior, None::<Reason>).ok()?,
                Stub::Running(mut running) => {
                    running.borrow_conn().flush().ok()?;
                    return Some(Self { stub: Stub::Running(running), ..self });
                }
                Stub::Disconnected(mut it) => return it.borrow_conn().flush().ok().and(None),
            };
        }
    }
}
