//! Calls that the kernel makes, and that may block.
//!
//! Each is [attempted](crate::tracee::Tracee::attempt). If it would block, its thread sleeps until
//! something may have changed, and then attempts it again.

use std::fs::File;
use std::os::fd::OwnedFd;

use verbsim_dropin::protocol::pace::EPOCH;
use verbsim_dropin::protocol::system::{Source, What};

use super::clock::Timespec;
use super::closed_file::ClosedFile;
use super::prelude::*;
use super::{ip, name, sharing};
use crate::readiness::{Copies, Interest};
use crate::serve::wait_source;
use crate::signals::Accepts;
use crate::tracee::{ERESTART_RESTARTBLOCK, ERESTARTNOHAND, was_interrupted};
use crate::{os, terminals};

/// By the wall clock: how long time stands still for an answer from outside the run; and how long
/// the outside is waited for when nothing else could end any wait.
const OUTSIDE_ANSWER: Duration = Duration::from_secs(1);
const OUTSIDE_GRACE: Duration = Duration::from_secs(20);
/// The same for a lock or a named pipe, which only may be held from outside.
const SHARED_GRACE: Duration = Duration::from_secs(1);

/// What could end a wait.
pub(super) enum Cause {
    /// Descriptors, each with its events as for `poll`.
    Ready(Vec<(c_int, i16)>),
    Child,
    Signal,
    /// Anything that another thread does.
    Anything,
}

/// Finds that.
pub(super) type Causes<'a> = &'a dyn Fn() -> Result<Cause>;

/// How a call waits.
pub(super) struct Wait<'a> {
    /// It is asked only if the call would block.
    pub cause: Causes<'a>,
    pub deadline: Instant,
    pub accepts: Accepts,
    /// What the call gives at its timeout, if it has one.
    pub on_timeout: Option<i64>,
    pub attempt: fn(&Thread) -> Result<i64>,
}

impl<'a> Wait<'a> {
    pub fn for_ever(cause: Causes<'a>) -> Self {
        let (deadline, accepts) = (Instant::MAX, Accepts::Unblocked);
        Self { cause, deadline, accepts, on_timeout: None, attempt: ip::attempt }
    }

    /// Whether an attempt with this result would have blocked. The kernel times it by its own clock.
    fn would_block(&self, result: i64) -> bool {
        was_interrupted(result) || Some(result) == self.on_timeout
    }
}

/// Lets the call take effect at its time, unless a fault switches threads first.
pub(super) fn begin(thread: &Thread) {
    thread.catch_up();
    if thread.pace.credit.get() == 0 {
        thread.sync_point(SyncPoint::Io);
    }
}

/// Makes the thread's call, and gives its result. The thread is then held, with that result set,
/// unless the wait has its own way to attempt it.
pub(super) fn call(thread: &Thread, wait: &Wait<'_>) -> Result<i64> {
    call_on(thread, wait, None)
}

/// The same, on a file and its events if the call's descriptor has been closed.
pub(super) fn call_on(
    thread: &Thread,
    wait: &Wait<'_>,
    closed: Option<(ClosedFile, i16)>,
) -> Result<i64> {
    let retries = Retries { closed, was_ready: false };
    retry(thread, retries.attempt(thread, wait)?, wait, retries)
}

/// As [`call`], after a first attempt.
pub(super) fn finish(thread: &Thread, first: i64, wait: &Wait<'_>) -> Result<i64> {
    retry(thread, first, wait, Retries::default())
}

fn retry(thread: &Thread, mut result: i64, wait: &Wait<'_>, mut retries: Retries) -> Result<i64> {
    let (tracee, mut has_slept) = (&thread.tracee, false);
    let _accepting = thread.task.accept(wait.accepts);
    while wait.would_block(result) {
        let timed_out = wait.on_timeout.filter(|_| wait.deadline <= thread.time());
        // An `epoll_pwait` with no time to wait takes no signal, so it would be made again for ever.
        if timed_out != Some(result) && has_signal(thread) {
            // The kernel would go on with some of these calls in a way that no filter sees.
            let is_kept = was_interrupted(result) && result != -ERESTART_RESTARTBLOCK;
            let result = if is_kept { result } else { -ERESTARTNOHAND };
            return tracee.hold().and_then(|_| tracee.set_result(result)).map(|()| result);
        }
        if let Some(timed_out) = timed_out {
            if tracee.is_held() {
                tracee.set_result(timed_out)?;
            }
            if !has_slept {
                note_empty_poll(thread, wait);
            }
            return Ok(timed_out);
        }
        tracee.reissue()?;
        if !thread.process.group.tree.pass_on_new_output(true) {
            has_slept |= sleep(thread, wait, &mut retries)?;
        }
        result = retries.attempt(thread, wait)?;
    }
    match -result as c_int {
        EAGAIN | ENOMSG => note_empty_poll(thread, wait),
        _ => {
            // It may sleep again, for the rest of a long write, before it has another turn.
            thread.run.scheduler.note_change();
            thread.pace.progress();
        }
    }
    Ok(result)
}

/// A call that changes the mask may let through a signal that has long been pending.
fn has_signal(thread: &Thread) -> bool {
    let accepts @ Accepts::Mask(_) = thread.task.accepts() else { return thread.is_signalled() };
    thread.is_signalled() || procfs::status(thread.tid()).is_some_and(|it| accepts.takes_any(&it))
}

fn note_empty_poll(thread: &Thread, wait: &Wait<'_>) {
    let source = || match (wait.cause)() {
        Ok(Cause::Ready(fds)) => {
            Descriptors::of(thread, &fds).sources.first().copied().map(What::Events)
        }
        _ => None,
    };
    thread.note_empty_poll(thread.poll_key(thread.tracee.call().args[0]), source);
}

/// What is behind a wait's descriptors.
#[derive(Default)]
struct Descriptors {
    interests: Vec<(Option<OwnedFd>, Interest)>,
    /// The simulator's channels among them.
    sources: Vec<Source>,
    /// Those that are not behind an epoll set.
    own: Vec<Source>,
    /// Whether one is a socket to the outside, or all are standard input.
    expects_outside: bool,
    /// A terminal becomes readable in the background, some time after it is written to.
    has_terminal: bool,
    /// Whether one of those is no master, which is settled after each write to its other end.
    has_unsettled: bool,
    last_inode: Option<u64>,
}

impl Descriptors {
    fn of(thread: &Thread, fds: &[(c_int, i16)]) -> Self {
        let (outside, channels, mut found) =
            (&thread.run.outside, &thread.process.channels, Self::default());
        let is_epoll = name(thread.number()).starts_with("epoll");
        for &(fd, events) in fds {
            let copy = os::copy_descriptor(&thread.process.group.pidfd, fd).ok();
            let copy = copy.or_else(|| os::reopen_pipe(thread.tid(), fd)).map(File::from);
            // A path in /proc takes several times as long.
            let file =
                copy.as_ref().map_or_else(|| procfs::descriptor(thread.tid(), fd), File::metadata);
            let Ok(file) = file else { continue };
            let has_members =
                file.mode() & S_IFMT == 0 && (!channels.is_empty() || outside.has_sockets());
            let members =
                if has_members { procfs::epoll_members(thread.tid(), fd) } else { Vec::new() };
            let inodes =
                || members.iter().map(|it| it.inode).chain((!is_epoll).then(|| file.ino()));
            let is_remote = inodes().any(|inode| outside.peer(inode).is_some());
            let is_input = outside.is_standard_input(&file);
            found.last_inode = Some(file.ino());
            found.sources.extend(inodes().filter_map(|inode| channels.source_of(inode)));
            found.own.extend(channels.source_of(file.ino()).filter(|_| file.file_type().is_fifo()));
            found.expects_outside |= is_remote || is_input && fds.len() == 1;
            let is_terminal = file.file_type().is_char_device() && !is_input;
            found.has_terminal |= is_terminal;
            found.has_unsettled |= is_terminal && !terminals::is_master(&file);
            let interest = Interest { events, is_outside: is_remote || is_input };
            // A signalfd shows the signals of whoever polls it, and a poll from here would even take
            // it off its epoll set's list.
            let is_personal = thread.run.scheduler.has_signalfds()
                && file.mode() & S_IFMT == 0
                && procfs::may_show_signals(thread.tid(), fd);
            found.interests.push((copy.filter(|_| !is_personal).map(OwnedFd::from), interest));
        }
        found
    }
}

/// What a wait's earlier sleeps have shown.
#[derive(Default)]
struct Retries {
    /// Its descriptors looked ready the last time, when it blocked all the same.
    was_ready: bool,
    /// Its file and its events, if its descriptor has been closed.
    closed: Option<(ClosedFile, i16)>,
}

impl Retries {
    fn attempt(&self, thread: &Thread, wait: &Wait<'_>) -> Result<i64> {
        let (tracee, attempt) = (&thread.tracee, || match &self.closed {
            Some((closed, events)) => closed.attempt(thread, *events),
            None => (wait.attempt)(thread),
        });
        if !tracee.is_held() || !thread.is_signalled() {
            return attempt();
        }
        // A handler would run before the call is made again, and so would not interrupt it.
        if matches!(wait.accepts, Accepts::Mask(_)) {
            return Ok(-ERESTARTNOHAND);
        }
        let mask = tracee.signal_mask()?;
        tracee.set_signal_mask(u64::MAX)?;
        let result = attempt();
        tracee.hold()?;
        tracee.set_signal_mask(mask).and(result)
    }
}

/// Waits until the call may no longer block, and says whether that took a sleep.
fn sleep(thread: &Thread, wait: &Wait<'_>, retries: &mut Retries) -> Result<bool> {
    let Retries { was_ready, closed } = retries;
    let (run, process, waker) = (&thread.run, &thread.process, &thread.task.waker);

    let fds = match (wait.cause)()? {
        Cause::Ready(fds) if closed.is_none() => fds,
        Cause::Child => {
            let _joined = process.child_waiters.join(waker);
            thread.sleep(Pause::Outside("waits for a child".into()), wait.deadline);
            return Ok(true);
        }
        Cause::Signal => {
            thread.sleep(Pause::Outside("waits for a signal".into()), wait.deadline);
            return Ok(true);
        }
        Cause::Ready(_) | Cause::Anything => {
            sleep_unwatched(thread, waits_in(thread), wait.deadline);
            return Ok(true);
        }
    };
    let found = Descriptors::of(thread, &fds);
    let why = match &found.sources[..] {
        [] => waits_in(thread),
        sources => Pause::Waits(sources.iter().copied().map(wait_source).collect()),
    };
    let standstill = match found.expects_outside {
        true => OUTSIDE_ANSWER.min(wait.deadline - thread.time()),
        false => Duration::ZERO,
    };
    let is_outside = found.interests.iter().any(|(_, interest)| interest.is_outside);
    let copies = Copies::of(found.interests.into_iter());
    let is_ready = copies.as_ref().is_some_and(|copies: &Copies| copies.are_ready(standstill));
    if is_ready && !std::mem::replace(was_ready, true) {
        return Ok(false);
    }
    *was_ready = is_ready;
    // Only verbsim writes to a channel's pipe, so it need not watch that.
    let channels = Vec::from_iter(found.own.iter().filter_map(|it| process.channels.readers(*it)));
    let _reading = Vec::from_iter(channels.iter().map(|readers| readers.join(waker)));
    let is_told = !is_ready && !fds.is_empty() && channels.len() == fds.len();
    let to_watch = copies.as_ref().filter(|_| !is_ready && !is_told);
    let watch = to_watch.and_then(|copies| run.readiness.watch(waker, copies));
    let _unwatched = (watch.is_none() && !is_told || found.has_unsettled)
        .then(|| run.scheduler.unwatched.join(waker));
    let grace = match found.expects_outside {
        true => OUTSIDE_GRACE,
        _ if is_outside || found.has_terminal => SHARED_GRACE,
        _ => Duration::ZERO,
    };
    let _grace = run.outside.allow(waker, grace);
    thread.sleep(why, wait.deadline);
    drop(watch);
    if let [(fd, events)] = fds[..]
        && thread.tracee.call().args[0] == fd as u64
        && !matches!(thread.number(), SYS_select | SYS_pselect6)
        && procfs::descriptor(thread.tid(), fd).ok().map(|file| file.ino()) != found.last_inode
    {
        *closed = Some((ClosedFile(copies.and_then(Copies::into_last)), events));
    }
    Ok(true)
}

/// The reason for a sleep in the thread's call.
pub(super) fn waits_in(thread: &Thread) -> Pause {
    Pause::Outside(format!("waits in {}", name(thread.number())).into())
}

/// Sleeps until any other thread has run.
pub(super) fn sleep_unwatched(thread: &Thread, why: Pause, deadline: Instant) -> Wake {
    let (run, waker) = (&thread.run, &thread.task.waker);
    // What it has done itself is for the others to see.
    thread.run.notice_changes();
    let _joined = (run.scheduler.unwatched.join(waker), run.outside.allow(waker, SHARED_GRACE));
    thread.sleep(why, deadline)
}

/// Locks on files, and System V's semaphores and queues.
pub(super) fn lock(thread: &Thread, args: Args) -> Outcome {
    let mut wait = Wait::for_ever(&|| Ok(Cause::Anything));
    if thread.number() == SYS_semtimedop
        && let Some(timeout) = thread.memory().read_optional::<Timespec>(args[3])?
    {
        wait.deadline = thread.time() + timeout.duration()?;
        // The same result from an operation that may not wait only comes late.
        wait.on_timeout = Some(-i64::from(EAGAIN));
    }
    if matches!(thread.number(), SYS_flock | SYS_fcntl) {
        sharing::note_lock(thread, args[0]);
    }
    begin(thread);
    let had_waiters = !thread.run.scheduler.unwatched.is_empty();
    // It may have released what another waits for, and would otherwise take it again first.
    if call(thread, &wait)? >= 0 && had_waiters {
        thread.hand_over();
    }
    RESUME
}

pub(super) fn message_queue(thread: &Thread, [fd, _, _, _, timeout, _]: Args) -> Outcome {
    let sends = thread.number() == SYS_mq_timedsend;
    let cause = || Ok(Cause::Ready(vec![(fd as c_int, if sends { POLLOUT } else { POLLIN })]));
    let timeout = thread.memory().read_optional::<Timespec>(timeout)?;
    let deadline = timeout.map_or(Ok(Instant::MAX), |timeout| timeout.instant(EPOCH))?;
    let on_timeout = Some(-i64::from(ETIMEDOUT));
    begin(thread);
    call(thread, &Wait { deadline, on_timeout, ..Wait::for_ever(&cause) }).map(|_| Reply::Resume)
}
