//! The system calls that come to the scheduler: those that wait, tell the time, start or end a
//! thread, or give what would differ from run to run. Their arguments are untrusted.
// The calls' numbers are libc's.
#![allow(non_upper_case_globals)]

mod abstract_name;
mod block;
mod channel;
mod clock;
mod closed_file;
mod debug;
mod doorbell;
mod effect;
mod fault;
mod file;
mod folder;
mod foresight;
mod futex;
mod host;
mod ip;
mod listing;
mod machine;
mod memory;
mod pipe;
mod poll;
mod prelude;
mod proc;
mod sharing;
mod signal;
mod socket;
mod stat;
mod task;
mod terminal;
mod timer;
mod transfer;
mod userfault;

use verbsim_dropin::protocol::doorbell::REQUEST;

pub(crate) use self::fault::emulated_len;
pub(crate) use self::prelude::Reply;
use self::prelude::*;
pub(crate) use self::signal::is_crash;
use crate::os::filter::Rule;
use crate::{Clock, request};

const SYS_FUTEX_WAKE: c_long = 454;
const SYS_FUTEX_WAIT: c_long = 455;
const SYS_FUTEX_REQUEUE: c_long = 456;

/// Calls that programs do without on older kernels, and whose effects no scheduler could see.
const REFUSED: [c_long; 9] = [
    SYS_io_uring_setup,
    SYS_perf_event_open,
    // It shows the real processor's number.
    SYS_rseq,
    SYS_clone3,
    SYS_openat2,
    SYS_futex_waitv,
    SYS_FUTEX_WAKE,
    SYS_FUTEX_WAIT,
    SYS_FUTEX_REQUEUE,
];

/// They would change the real machine.
const FORBIDDEN: [c_long; 5] =
    [SYS_clock_settime, SYS_settimeofday, SYS_sethostname, SYS_setdomainname, SYS_reboot];

const IOCTLS: [u32; 21] = [
    REQUEST,
    userfault::API,
    userfault::REGISTER,
    userfault::UNREGISTER,
    FIONREAD as u32,
    TIOCOUTQ as u32,
    SIOCOUTQNSD as u32,
    SIOCETHTOOL as u32,
    SIOCGIFADDR as u32,
    SIOCGIFBRDADDR as u32,
    SIOCGIFCONF as u32,
    SIOCGIFDSTADDR as u32,
    SIOCGIFFLAGS as u32,
    SIOCGIFHWADDR as u32,
    SIOCGIFINDEX as u32,
    SIOCGIFMAP as u32,
    SIOCGIFMETRIC as u32,
    SIOCGIFMTU as u32,
    SIOCGIFNAME as u32,
    SIOCGIFNETMASK as u32,
    SIOCGIFTXQLEN as u32,
];
const CODE: [u32; 1] = [(PROT_READ | PROT_EXEC) as u32];
/// Each protection but those that write and do not execute.
const NOT_DATA: [u32; 6] = [0, 1, 4, 5, 6, 7];
/// `SHM_REMAP`, with any of `SHM_RDONLY`, `SHM_RND` and `SHM_EXEC`.
const REMAPS: [u32; 8] = [0x4000, 0x5000, 0x6000, 0x7000, 0xC000, 0xD000, 0xE000, 0xF000];
/// `IPC_STAT`, and each kind's two commands that take an index.
const SEGMENT_STATUS: [u32; 3] = [2, 13, 15];
const QUEUE_STATUS: [u32; 3] = [2, 11, 13];
const SEMAPHORE_STATUS: [u32; 3] = [2, 18, 20];
const MEMLOCK: [u32; 1] = [RLIMIT_MEMLOCK];
/// Only the loader sets the second flag, and it maps over nothing but the room that it has just taken.
const FIXED_MMAP: Rule = Rule::CatchIfEither(
    SYS_mmap,
    (2, &CODE),
    (3, MAP_FIXED as u32, (MAP_FIXED | MAP_DENYWRITE) as u32),
);
const FAMILIES: [u32; 3] = [AF_INET as u32, AF_INET6 as u32, AF_NETLINK as u32];

/// Declares which calls are caught, by which arguments if not all, and what serves each. Those under
/// `Real` are caught on both clocks.
macro_rules! calls {
    ($($clock:ident { $($($number:ident $(if $index:literal in $values:expr)?),+ => $serve:expr;)* })*) => {
        const CAUGHT: &[(Clock, Rule)] =
            &[$($($((Clock::$clock, calls!(@rule $number $($index $values)?)),)+)*)*];

        fn dispatch(thread: &Thread, number: c_long, args: Args) -> Outcome {
            match number {
                $($($($number)|+ => ($serve as fn(&Thread, Args) -> Outcome)(thread, args),)*)*
                _ => RESUME,
            }
        }

        /// A caught call's name.
        fn name(number: c_long) -> &'static str {
            match number {
                $($($($number => &stringify!($number)[4..],)+)*)*
                _ => "a system call",
            }
        }
    };
    (@rule $number:ident) => { Rule::Catch($number) };
    (@rule $number:ident $index:literal $values:expr) => { Rule::CatchIf($number, $index, &$values) };
}

calls! {
    // What tells of a program's start, libraries, verbs, sockets and end.
    Real {
        SYS_ioctl if 1 in IOCTLS => doorbell::ioctl;
        SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg => ip::receive;
        SYS_sendto, SYS_sendmsg, SYS_sendmmsg => ip::send;
        SYS_socket if 0 in FAMILIES => ip::socket;
        SYS_accept, SYS_accept4 => ip::accept;
        SYS_bind => ip::bind;
        SYS_listen => ip::listen;
        SYS_connect => ip::connect;
        SYS_shutdown => ip::shutdown;
        SYS_getsockname, SYS_getpeername => ip::name;
        SYS_setsockopt => ip::set_option;
        SYS_getsockopt => ip::get_option;
        SYS_execve, SYS_execveat => |_, _| Ok(Reply::Exec);
        SYS_exit_group => task::exit_group;
        SYS_mmap if 2 in CODE => memory::map;
        SYS_munmap => memory::change;
        SYS_getrlimit if 0 in MEMLOCK, SYS_setrlimit if 0 in MEMLOCK, SYS_prlimit64 if 1 in MEMLOCK
            => memory::limit;
    }
    Virtual {
        // On the real clock a signal could interrupt these, which no allocator expects.
        SYS_mremap, SYS_brk, SYS_shmdt, SYS_madvise, SYS_process_madvise, SYS_shmat if 2 in REMAPS,
        SYS_mprotect if 2 in NOT_DATA, SYS_pkey_mprotect, SYS_remap_file_pages => memory::change;
        SYS_userfaultfd => userfault::open;

        SYS_futex => futex::futex;

        SYS_read, SYS_pread64, SYS_readv, SYS_preadv2 => transfer::read;
        SYS_write, SYS_writev, SYS_pwritev2 => transfer::write;
        SYS_sendfile, SYS_splice, SYS_tee, SYS_vmsplice, SYS_copy_file_range => transfer::splice;
        SYS_poll, SYS_ppoll => poll::poll;
        SYS_select, SYS_pselect6 => poll::select;
        SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2 => poll::epoll_wait;
        SYS_mq_timedsend, SYS_mq_timedreceive => block::message_queue;
        SYS_flock, SYS_semop, SYS_semtimedop, SYS_msgsnd, SYS_msgrcv,
        SYS_fcntl if 1 in [
            F_GETLK as u32, F_SETLK as u32, F_SETLKW as u32,
            F_OFD_GETLK as u32, F_OFD_SETLK as u32, F_OFD_SETLKW as u32,
        ] => block::lock;

        SYS_clock_gettime => clock::clock_gettime;
        SYS_gettimeofday => clock::gettimeofday;
        SYS_time => clock::time;
        SYS_nanosleep, SYS_clock_nanosleep => clock::sleep;
        SYS_sched_yield => clock::sched_yield;
        SYS_alarm => timer::alarm;
        SYS_getitimer, SYS_setitimer => timer::interval_timer;
        SYS_timer_create => timer::timer_create;
        SYS_timer_delete => timer::timer_delete;
        SYS_timer_getoverrun => timer::timer_getoverrun;
        SYS_timerfd_create => timer::timerfd_create;
        SYS_timer_gettime, SYS_timerfd_gettime => timer::get_time;
        SYS_timer_settime, SYS_timerfd_settime => timer::set_time;

        SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
        SYS_pidfd_send_signal => signal::send;
        SYS_pause, SYS_rt_sigsuspend, SYS_rt_sigtimedwait => signal::wait;
        SYS_signalfd, SYS_signalfd4 => signal::signalfd;
        SYS_rt_sigaction => signal::sigaction;
        SYS_rt_sigprocmask if 0 in [SIG_BLOCK as u32, SIG_SETMASK as u32] => signal::sigprocmask;

        SYS_clone, SYS_fork, SYS_vfork => |_, _| Ok(Reply::Clone);
        SYS_exit => task::exit;
        SYS_wait4, SYS_waitid => task::wait;
        SYS_set_tid_address => task::set_tid_address;
        // A program may neither see the real time-stamp counter nor hide its memory, and is not told.
        SYS_prctl if 0 in [PR_SET_TSC as u32, PR_SET_DUMPABLE as u32] => |_, _| DONE;
        SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid,
        SYS_chown, SYS_fchown, SYS_lchown, SYS_fchownat => task::change_owner;
        SYS_ptrace => debug::ptrace;

        SYS_open, SYS_openat, SYS_creat => file::open;
        SYS_access, SYS_faccessat, SYS_faccessat2 => file::access;
        SYS_stat, SYS_lstat, SYS_fstat, SYS_newfstatat, SYS_statx => stat::stat;
        SYS_getdents, SYS_getdents64 => folder::read;
        SYS_statfs, SYS_fstatfs => stat::statfs;
        SYS_mkdir, SYS_mkdirat, SYS_mknod, SYS_mknodat, SYS_rmdir, SYS_unlink, SYS_unlinkat, SYS_rename,
        SYS_renameat, SYS_renameat2, SYS_link, SYS_linkat, SYS_symlink, SYS_symlinkat
            => stat::change_folder;
        SYS_pwrite64, SYS_pwritev, SYS_ftruncate, SYS_fallocate, SYS_truncate => stat::change_file;
        SYS_utime, SYS_utimes, SYS_futimesat, SYS_utimensat => stat::set_times;

        SYS_getcwd, SYS_readlink, SYS_readlinkat => host::give_path;
        // These matter only if they are redirected.
        SYS_chdir, SYS_chmod, SYS_fchmodat, SYS_inotify_add_watch, SYS_getxattr,
        SYS_lgetxattr, SYS_listxattr, SYS_llistxattr, SYS_setxattr, SYS_lsetxattr, SYS_removexattr,
        SYS_lremovexattr => |_, _| RESUME;
        SYS_shmget, SYS_semget, SYS_msgget => host::find_by_key;
        SYS_shmctl if 1 in SEGMENT_STATUS, SYS_msgctl if 1 in QUEUE_STATUS,
        SYS_semctl if 2 in SEMAPHORE_STATUS => host::give_status;
        SYS_mq_open, SYS_mq_unlink => host::find_queue;
        SYS_uname => host::uname;

        SYS_getrandom => machine::getrandom;
        SYS_getcpu => machine::getcpu;
        SYS_getrusage => machine::getrusage;
        SYS_times => machine::times;
        SYS_sysinfo => machine::sysinfo;
        SYS_adjtimex, SYS_clock_adjtime => machine::adjtimex;
        SYS_io_setup => machine::io_setup;
        // Programs poll with these.
        SYS_getppid, SYS_rt_sigpending => poll_only;
    }
}

pub(crate) fn rules(clock: Clock) -> impl Iterator<Item = Rule> {
    let refused = REFUSED.map(|number| (Clock::Virtual, Rule::Refuse(number, ENOSYS)));
    let forbidden = FORBIDDEN.map(|number| (Clock::Real, Rule::Refuse(number, EPERM)));
    let all = CAUGHT.iter().copied().chain(refused).chain(forbidden);
    let all = all.chain([(Clock::Virtual, FIXED_MMAP)]);
    all.filter(move |it| clock == Clock::Virtual || it.0 == Clock::Real).map(|it| it.1)
}

/// Serves the call that a thread has just made.
pub(crate) fn serve(thread: &Thread) -> Outcome {
    let call = thread.tracee.call();
    let is_hand_off = doorbell::is_hand_off(&call);
    let outcome = request::take_in(thread, is_hand_off)?;
    if is_hand_off {
        return Ok(Reply::Answer(outcome));
    }
    thread.after_pause();
    if !doorbell::is_rung(&call) && thread.run.is_virtual() {
        thread.count_call();
        thread.process.memory.hide_moves(&thread.tracee)?;
        if let Some(reply) = host::redirect(thread, call.args)? {
            return Ok(reply);
        }
        effect::note(thread, call.args)?;
        listing::note(thread, call.args);
    }
    dispatch(thread, call.number, call.args)
}

/// Serves a call that changes nothing.
fn poll_only(thread: &Thread, args: Args) -> Outcome {
    thread.note_poll(args[0]);
    RESUME
}
