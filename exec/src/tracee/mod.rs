//! Where a real thread is, and the ways to move it on.
//!
//! A thread that is not running waits for the answer to a notification. It is *held* with ptrace
//! only when its registers are needed, or when it has no call to wait in.

mod watch;

use std::cell::Cell;
use std::ffi::{c_int, c_long};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use verbsim_dropin::protocol::doorbell::{self, Ring, UNFILTERED};

pub(crate) use self::watch::Snapshot;
use self::watch::Watch;
use crate::os::ptrace::{self, Registers, Stop, Until};
use crate::os::{self, Listener, Memory, Notification, Pid, Syscall, procfs};

/// The kernel's own results, with which it makes a call again unless a signal's handler forbids it.
pub(crate) const ERESTARTSYS: i64 = 512;
pub(crate) const ERESTARTNOINTR: i64 = 513;
pub(crate) const ERESTARTNOHAND: i64 = 514;
pub(crate) const ERESTART_RESTARTBLOCK: i64 = 516;

/// Whether a call ended only because a signal was pending.
pub(crate) fn was_interrupted(result: i64) -> bool {
    result == -i64::from(libc::EINTR) || (-ERESTART_RESTARTBLOCK..=-ERESTARTSYS).contains(&result)
}

/// Why the handling of a call ends early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Abort {
    /// The call fails with this.
    Errno(c_int),
    /// A signal's handler comes first. The thread will make the call again.
    Diverted,
    /// The thread has ended, or is about to.
    Gone,
    /// This machine does not let it be traced.
    Untraceable,
}

pub(crate) type Result<T, E = Abort> = std::result::Result<T, E>;

impl From<io::Error> for Abort {
    fn from(error: io::Error) -> Self {
        Self::Errno(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl From<rustix::io::Errno> for Abort {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Errno(errno.raw_os_error())
    }
}

/// Only ptrace and the listener give these, and then the thread is not where it was left.
fn lost(error: io::Error) -> Abort {
    match error.raw_os_error() {
        Some(libc::ESRCH | libc::ENOENT) => Abort::Gone,
        _ => Abort::Untraceable,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    Running,
    Notified(u64),
    Held,
}

pub(crate) struct Tracee {
    tid: Cell<Pid>,
    listener: Rc<Listener>,
    /// Its process's.
    pidfd: Rc<OwnedFd>,
    place: Cell<Place>,
    call: Cell<Syscall>,
    /// The signal that it was about to take when it was held, or 0.
    signal: Cell<c_int>,
    /// It has made a call that has not been handled.
    has_new_call: Cell<bool>,
    /// If so, its process may be killed at any moment with another thread traced.
    has_started_thread: Cell<bool>,
    watch: Watch,
}

impl Tracee {
    /// Of a thread that is running.
    pub fn new(tid: Pid, listener: Rc<Listener>, pidfd: Rc<OwnedFd>) -> Self {
        let (call, signal, has_new_call, has_started_thread, watch) = Default::default();
        Self {
            tid: tid.into(),
            listener,
            pidfd,
            place: Place::Running.into(),
            call,
            signal,
            has_new_call,
            has_started_thread,
            watch,
        }
    }

    /// The same thread after an `execve`, which leaves this handle without one.
    pub fn succeed(&self, pid: Pid, pidfd: &Rc<OwnedFd>) -> Self {
        let successor = Self::new(pid, Rc::clone(&self.listener), Rc::clone(pidfd));
        successor.place.set(self.place.replace(Place::Running));
        successor
    }

    #[inline]
    pub fn tid(&self) -> Pid {
        self.tid.get()
    }

    #[inline]
    pub fn memory(&self) -> Memory {
        Memory(self.tid())
    }

    /// The call that it made last.
    #[inline]
    pub fn call(&self) -> Syscall {
        self.call.get()
    }

    #[inline]
    pub fn notify(&self, notification: Notification) {
        self.place.set(Place::Notified(notification.id));
        self.call.set(notification.call);
        self.has_new_call.set(true);
    }

    /// Whether it has made a call since this was last asked.
    #[inline]
    pub fn take_new_call(&self) -> bool {
        self.has_new_call.take()
    }

    /// Whether it waits for the answer to its call.
    pub fn is_notified(&self) -> bool {
        matches!(self.place.get(), Place::Notified(_))
    }

    pub fn is_running(&self) -> bool {
        self.place.get() == Place::Running
    }

    /// Whether something has begun to kill it.
    pub fn is_dying(&self) -> bool {
        match self.place.get() {
            Place::Running => false,
            Place::Notified(id) => !self.listener.is_pending(id),
            Place::Held => ptrace::signal_mask(self.tid()).is_err(),
        }
    }

    /// Waits this long at most for its next call, and says whether that came.
    #[inline]
    pub fn await_call(&self, most: Duration) -> Result<bool> {
        if self.is_watched() { self.await_call_or_stop(most) } else { self.listen(most) }
    }

    #[inline]
    fn listen(&self, most: Duration) -> Result<bool> {
        match self.listener.wait(self.pidfd.as_fd(), most) {
            (true, _) => {
                let Some(notification) = self.listener.receive() else { return Ok(false) };
                // The first call of a program's first thread shows its id.
                self.tid.set(notification.tid);
                self.notify(notification);
                Ok(true)
            }
            (false, true) => Err(Abort::Gone),
            (false, false) if self.is_watched() => Ok(false),
            (false, false) => {
                ptrace::reap();
                Ok(false)
            }
        }
    }

    /// Waits for a call that it is about to make.
    fn expect_call(&self) -> Result<u64> {
        while !self.await_call(Duration::from_millis(10))? {}
        match self.place.get() {
            Place::Notified(id) => Ok(id),
            _ => Err(Abort::Gone),
        }
    }

    /// Lets it go on: into its call, if that has not been made.
    #[inline]
    pub fn resume(&self) -> Result<()> {
        if self.is_watched() {
            return self.release_watched(None);
        }
        match self.place.replace(Place::Running) {
            Place::Running => Ok(()),
            Place::Notified(id) => self.listener.answer(id, None).map_err(lost),
            Place::Held => self.run(Until::Detached),
        }
    }

    /// Lets it go on, with this as the result of its call.
    #[inline]
    pub fn finish(&self, result: i64) -> Result<()> {
        if self.is_watched() {
            return self.release_watched(Some(result));
        }
        if let Place::Notified(id) = self.place.get() {
            self.place.set(Place::Running);
            return self.listener.answer(id, Some(result)).map_err(lost);
        }
        self.set_result(result).and_then(|()| self.resume())
    }

    /// Lets it go on, with the result of its call if that is to be set.
    #[inline]
    pub fn release(&self, result: Option<i64>) -> Result<()> {
        result.map_or_else(|| self.resume(), |result| self.finish(result))
    }

    /// Has it take one of these pending signals, each of which kills.
    pub fn let_die(&self, signals: u64) -> Result<()> {
        self.hold()?;
        self.set_signal_mask(!signals)?;
        self.place.set(Place::Running);
        self.run(Until::Detached)
    }

    pub fn set_result(&self, result: i64) -> Result<()> {
        self.set_registers(&Registers { rax: result as u64, ..self.registers()? })
    }

    pub fn registers(&self) -> Result<Registers> {
        ptrace::registers(self.tid()).map_err(lost)
    }

    pub fn set_registers(&self, registers: &Registers) -> Result<()> {
        ptrace::set_registers(self.tid(), registers).map_err(lost)
    }

    pub fn signal_mask(&self) -> Result<u64> {
        ptrace::signal_mask(self.tid()).map_err(lost)
    }

    pub fn set_signal_mask(&self, mask: u64) -> Result<()> {
        ptrace::set_signal_mask(self.tid(), mask).map_err(lost)
    }

    fn run(&self, until: Until) -> Result<()> {
        ptrace::resume(self.tid(), until, self.signal.take()).map_err(lost)
    }

    /// For a thread that is in its call.
    fn await_stop(&self) -> Result<Stop> {
        use libc::*;
        let (execs, kills) = ([SYS_execve, SYS_execveat], [SYS_kill, SYS_tkill, SYS_tgkill]);
        let sends = [SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_pidfd_send_signal];
        self.await_stop_or_end(
            execs.iter().chain(&kills).chain(&sends).any(|it| *it == self.call().number),
        )
    }

    /// Unless this is told that it `may_end_others`, it would wait for ever if it did.
    fn await_stop_or_end(&self, may_end_others: bool) -> Result<Stop> {
        self.place.set(Place::Held);
        match ptrace::wait(self.tid(), may_end_others || self.has_started_thread.get()) {
            Stop::Ended => Err(Abort::Gone),
            Stop::Signal(signal) => {
                self.signal.set(signal);
                Ok(Stop::Signal(signal))
            }
            stop => Ok(stop),
        }
    }

    /// Runs a held thread to its next stop.
    pub fn run_to(&self, until: Until) -> Result<Stop> {
        let takes_signal = self.signal.get() != 0;
        self.run(until)?;
        if takes_signal { self.await_stop_or_end(true) } else { self.await_stop() }
    }

    /// Runs a held thread as far as it can go without running its own code.
    pub fn run_to_exit_from_kernel(&self) -> Result<Stop> {
        ptrace::interrupt(self.tid()).map_err(lost)?;
        self.run_to(Until::Event)
    }

    /// Runs one instruction of a held thread, unless a signal comes first.
    pub fn step(&self) -> Result<bool> {
        let stepped = self.run_to(Until::Step)? == Stop::Signal(libc::SIGTRAP);
        if stepped {
            self.signal.set(0);
        }
        Ok(stepped)
    }

    /// Runs a held thread's next instruction, which is a call that the filter lets through.
    pub fn run_through_call(&self) -> Result<()> {
        if self.run_to(Until::Syscall)? == Stop::Syscall {
            self.run_to(Until::Syscall)?;
        }
        Ok(())
    }

    fn seize(&self) -> Result<()> {
        if self.watch.is_traced.take() {
            return Ok(());
        }
        // A thread that has just ended is refused too.
        let has_ended = || matches!(procfs::state(self.tid()), 'Z' | 'X');
        ptrace::seize(self.tid())
            .map_err(|error| if has_ended() { Abort::Gone } else { lost(error) })
    }

    /// Answers it, and has it stop before it runs its own code.
    fn answer_and_stop(&self, id: u64, result: Option<i64>) -> Result<Stop> {
        self.seize()?;
        ptrace::interrupt(self.tid()).map_err(lost)?;
        self.absorb_signal();
        self.listener.answer(id, result).map_err(lost)?;
        self.await_stop()
    }

    /// A signal wakes a notified thread for a moment, and before Linux 6.17 an answer that comes
    /// just then is lost. So there, this waits until the thread sleeps again.
    pub fn absorb_signal(&self) {
        if os::kernel_version() < (6, 17) && matches!(self.place.get(), Place::Notified(_)) {
            while procfs::state(self.tid()) == 'R' {
                std::thread::yield_now();
            }
        }
    }

    /// Holds it. If it is let go as it is, it makes its call again.
    pub fn hold(&self) -> Result<Stop> {
        match self.place.get() {
            Place::Held => Ok(Stop::Interrupted),
            Place::Notified(id) => self.answer_and_stop(id, Some(-ERESTARTNOINTR)),
            Place::Running => {
                self.seize()?;
                ptrace::interrupt(self.tid()).map_err(lost)?;
                // It may be in the middle of a crash.
                self.await_stop_or_end(true)
            }
        }
    }

    /// Has a held thread make its call again, and wait for the answer. Gives the notification's id.
    pub fn reissue(&self) -> Result<u64> {
        if let Place::Notified(id) = self.place.get() {
            return Ok(id);
        }
        let call = self.call();
        self.finish(-ERESTARTNOINTR)?;
        let id = self.expect_call()?;
        if self.call() != call {
            return Err(Abort::Diverted);
        }
        self.has_new_call.set(false);
        Ok(id)
    }

    /// Puts another call in the place of a held thread's.
    pub fn replace_call(&self, number: c_long, args: [u64; 6]) -> Result<()> {
        self.call.set(Syscall { number, args, ..self.call() });
        let registers = Registers { orig_rax: number as u64, ..self.registers()? };
        self.set_registers(&with_args(registers, args))
    }

    /// Makes its call with a signal pending, holds it, and gives the result. So a call that would
    /// block is [interrupted](was_interrupted) instead, and the kernel is the judge of that.
    pub fn attempt(&self) -> Result<i64> {
        self.answer_and_stop(self.reissue()?, None)?;
        Ok(self.registers()?.rax as i64)
    }

    /// The same for a call that should not block. One that heeds signals all the same, as some file
    /// systems do, gives `None`, and will be made as it is when the thread goes on.
    pub fn attempt_quick(&self) -> Result<Option<i64>> {
        let result = self.attempt()?;
        if was_interrupted(result) { self.reissue().map(|_| None) } else { Ok(Some(result)) }
    }

    /// Attempts its call with other arguments. It gets its own back.
    pub fn attempt_with(&self, args: [u64; 6]) -> Result<i64> {
        let call = self.call();
        self.hold()?;
        // A signal's handler must not come first, and find the other arguments.
        let mask = self.signal_mask()?;
        self.set_signal_mask(u64::MAX)?;
        self.replace_call(call.number, args)?;
        let result = self.attempt()?;
        self.replace_call(call.number, call.args)?;
        self.set_signal_mask(mask).map(|()| result)
    }

    /// Makes its `execve`, and holds it. Gives the result if that failed.
    pub fn execute(&self, pid: Pid) -> Result<Option<i64>> {
        if self.answer_and_stop(self.reissue()?, None)? != Stop::Executed {
            return Ok(Some(self.registers()?.rax as i64));
        }
        self.tid.set(pid);
        self.run_to_exit_from_kernel().map(|_| None)
    }

    /// Makes its `clone`, which a pending signal would forbid. Gives the child's id, with both held.
    pub fn clone_task(&self, is_thread: bool) -> Result<Option<Pid>> {
        self.has_started_thread.update(|before| before || is_thread);
        self.hold()?;
        if self.run_to(Until::Syscall)? != Stop::Syscall {
            return Err(Abort::Diverted);
        }
        self.run(Until::Syscall)?;
        let id = self.expect_call()?;
        self.has_new_call.set(false);
        self.listener.answer(id, None).map_err(lost)?;
        if self.await_stop()? != Stop::Cloned {
            return Ok(None);
        }
        ptrace::child(self.tid()).map(Some).map_err(lost)
    }

    /// Call it on the handle of a child that [`clone_task`](Self::clone_task) gave.
    pub fn into_held_child(self) -> Self {
        // Its first stop may have been reported while its parent's was awaited.
        if self.signal_mask().is_err() {
            ptrace::wait(self.tid(), false);
        }
        self.place.set(Place::Held);
        self
    }

    /// Makes its `exit`, which is not its process's last, and waits until that is over.
    pub fn exit(&self, is_leader: bool) -> Result<()> {
        let id = self.reissue()?;
        self.place.set(Place::Running);
        if is_leader {
            // Nobody is told of a leader's end while its process lives.
            self.listener.answer(id, None).map_err(lost)?;
            while !matches!(procfs::state(self.tid()), 'Z' | 'X') {
                std::thread::yield_now();
            }
        } else {
            self.seize()?;
            self.listener.answer(id, None).map_err(lost)?;
            ptrace::wait(self.tid(), false);
        }
        Ok(())
    }

    /// Gives its process a copy of a descriptor, and says its number there.
    pub fn give(&self, fd: BorrowedFd<'_>, closes_on_exec: bool) -> Result<i64> {
        self.give_as(fd, None, closes_on_exec)
    }

    /// The same, in the place of its descriptor `number` if there is one.
    pub fn give_as(
        &self,
        fd: BorrowedFd<'_>,
        number: Option<c_int>,
        closes_on_exec: bool,
    ) -> Result<i64> {
        let given = self.listener.give(self.reissue()?, fd, number, closes_on_exec);
        given.map(i64::from).map_err(|error| match error.raw_os_error() {
            // The second means that the number is above the process's limit.
            Some(libc::EMFILE | libc::EBADF) => Abort::Errno(libc::EMFILE),
            _ => lost(error),
        })
    }

    /// Has it make another call on a descriptor, which must not block. It is held after that.
    pub fn inject_call(&self, number: c_long, fd: u64, rest: &[u64]) -> Result<i64> {
        self.inject_before_call(|it| it.call_unfiltered(number, fd as c_int, rest))
    }

    /// Holds a thread that waits in a call, and has it make others.
    pub fn inject_before_call<T>(
        &self,
        work: impl FnOnce(&Injector<'_>) -> Result<T>,
    ) -> Result<T> {
        self.hold()?;
        self.inject(self.call().ip - 2, work)
    }

    /// Has a held thread make other calls, with the `syscall` instruction at `site`, and then puts
    /// it back as it was.
    pub fn inject<T>(&self, site: u64, work: impl FnOnce(&Injector<'_>) -> Result<T>) -> Result<T> {
        let (registers, mask) = (self.registers()?, self.signal_mask()?);
        self.set_signal_mask(u64::MAX)?;
        let result =
            work(&Injector { tracee: self, registers: Registers { rip: site, ..registers } });
        self.run_to_exit_from_kernel()?;
        self.set_registers(&registers)?;
        self.set_signal_mask(mask).and(result)
    }
}

fn with_args(registers: Registers, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> Registers {
    Registers { rdi, rsi, rdx, r10, r8, r9, ..registers }
}

/// A thread that makes calls for the scheduler.
pub(crate) struct Injector<'a> {
    tracee: &'a Tracee,
    registers: Registers,
}

impl Injector<'_> {
    fn enter(&self, number: c_long, given: &[u64]) -> Result<()> {
        let mut args = [0; 6];
        args[..given.len()].copy_from_slice(given);
        let registers = Registers { rax: number as u64, orig_rax: u64::MAX, ..self.registers };
        self.tracee.set_registers(&with_args(registers, args))?;
        self.tracee.run_to(Until::Syscall)?;
        self.tracee.run(Until::Syscall)
    }

    fn leave(&self) -> Result<i64> {
        self.tracee.await_stop()?;
        Ok(self.tracee.registers()?.rax as i64)
    }

    /// Makes a call that the filter lets through.
    pub fn call(&self, number: c_long, args: &[u64]) -> Result<i64> {
        self.enter(number, args).and_then(|()| self.leave())
    }

    /// Makes a call that the filter catches, and lets that through.
    pub fn call_caught(&self, number: c_long, args: &[u64]) -> Result<i64> {
        let (tracee, own) = (self.tracee, self.tracee.call());
        self.enter(number, args)?;
        let id = tracee.expect_call()?;
        tracee.has_new_call.set(false);
        tracee.call.set(own);
        tracee.listener.answer(id, None).map_err(lost)?;
        self.leave()
    }

    /// Makes a call that the filter would catch, whose first argument is an `int`.
    pub fn call_unfiltered(&self, number: c_long, first: c_int, rest: &[u64]) -> Result<i64> {
        self.call(number, &[&[u64::from(first as u32) | UNFILTERED], rest].concat())
    }

    /// Gives the process a copy of a descriptor. The result is as `open` would give it.
    pub fn receive(&self, fd: BorrowedFd<'_>) -> Result<i64> {
        let (tracee, own) = (self.tracee, self.tracee.call());
        self.enter(libc::SYS_ioctl, &[u64::MAX, doorbell::REQUEST.into(), Ring::Ping as u64])?;
        let id = tracee.expect_call()?;
        tracee.has_new_call.set(false);
        tracee.call.set(own);
        let number = tracee.listener.give(id, fd, None, true).unwrap_or(-libc::EMFILE);
        tracee.listener.answer(id, Some(number.into())).map_err(lost)?;
        self.leave()
    }
}
