//! The system calls that a script may have, with their arguments. New ones go at the end of a list.

use std::ffi::c_long;

use libc::*;

use super::arguments::Arg::{self, *};
use super::arguments::Maker;

type Call = (c_long, &'static [Arg]);

const HERE: Arg = OneOf(&[AT_FDCWD, 0, 3, -1]);
const SET_SIZE: Arg = OneOf(&[8, 8, 8, 0, -1]);
const CLOCK: Arg = OneOf(&[1, 0, 2, 3, 7, 11, 12, -1, -2, -6, -5, i32::MIN, i32::MAX]);
const SIGNAL: Arg =
    OneOf(&[SIGUSR1, SIGALRM, 40, 0, SIGSEGV, SIGCHLD, SIGCONT, SIGSTOP, SIGKILL, 64, 65, -1]);
const NEW_FD: Arg = Bits(&[O_NONBLOCK, O_CLOEXEC, 1]);
const OPEN: Arg =
    Bits(&[O_RDWR, O_CREAT, O_WRONLY, O_TRUNC, O_NONBLOCK, O_EXCL, O_PATH, O_TMPFILE]);
const AT: Arg = Bits(&[AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR]);
const MODE: Arg = OneOf(&[0o700]);
const MESSAGE: Arg = Bits(&[
    MSG_DONTWAIT,
    MSG_PEEK,
    MSG_WAITALL,
    MSG_TRUNC,
    MSG_NOSIGNAL,
    MSG_OOB,
    MSG_MORE,
    MSG_ERRQUEUE,
    MSG_WAITFORONE,
]);
const LEVEL: Arg = OneOf(&[SOL_SOCKET, IPPROTO_TCP, IPPROTO_IP, IPPROTO_IPV6, SOL_NETLINK]);
const OPTION: Arg = OneOf(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 13, 15, 18, 20, 21, 25, 26, 30, 35, 49]);
const PROTECTION: Arg = OneOf(&[3, 1, 0, 5, 2, -1]);
const LENGTH: Arg = OneOf(&[4096, 8192, 65_536, 1, 0, 1 << 20, -1, -4096, i32::MAX]);
const FUTEX: Arg = OneOf(&[128, 129, 0, 1, 131, 132, 133, 134, 135, 136, 137, 138, 141, 393, 99]);
const INTERFACE: Arg = OneOf(&[0x8912, 0x8910, 0x8913, 0x8915, 0x891B, 0x8921, 0x8927, 0x8933]);
const OWN_FILES: Arg = Text(&[
    "/proc/self/stat",
    "/proc/self/status",
    "/proc/self/limits",
    "/proc/thread-self/stat",
    "/proc/net/tcp",
    "/proc/net/udp6",
    "/proc/net/route",
    "/proc/net/dev",
    "/proc/uptime",
    "/proc/self/maps",
    "/proc/self/smaps",
    "/proc/self/statm",
    "/proc/self/fd",
]);

pub const MEMORY: &[Call] = &[
    (SYS_munmap, &[Page, LENGTH]),
    (SYS_mprotect, &[Page, LENGTH, PROTECTION]),
    (SYS_mmap, &[Page, LENGTH, PROTECTION, OneOf(&[0x32, 0x31, 0x12, 0x11, 0x02]), Fd, Number]),
    (SYS_mremap, &[Page, LENGTH, LENGTH, OneOf(&[3, 0, 1, 7]), Page]),
    (SYS_madvise, &[Page, LENGTH, OneOf(&[4, 8, 9, 10, 11, 18, 24, 102, -1])]),
    (SYS_shmdt, &[Page]),
    (SYS_prlimit64, &[OneOf(&[0]), OneOf(&[RLIMIT_MEMLOCK as c_int]), Words(2), Out]),
    (SYS_userfaultfd, &[NEW_FD]),
    (
        SYS_ioctl,
        &[Fd, OneOf(&[0xC018_AA3Fu32 as _, 0xC020_AA00u32 as _, 0x8010_AA01u32 as _]), Words(4)],
    ),
    (SYS_ftruncate, &[Fd, Number]),
    (SYS_fallocate, &[Fd, OneOf(&[0, 3]), Number, Number]),
    (SYS_nanosleep, &[Words(2), Out]),
];

const FILES: &[Call] = &[
    (SYS_read, &[Fd, Out, Number]),
    (SYS_write, &[Fd, Data]),
    (SYS_getdents64, &[Fd, Out, Number]),
    (SYS_readv, &[Fd, Buffers]),
    (SYS_writev, &[Fd, Buffers]),
    (SYS_pread64, &[Fd, Out, Number, Number]),
    (SYS_pwrite64, &[Fd, Data, Number]),
    (SYS_preadv2, &[Fd, Buffers, Number, Number, Number]),
    (SYS_pwritev2, &[Fd, Buffers, Number, Number, Number]),
    (SYS_sendfile, &[Fd, Fd, OneOf(&[0]), Number]),
    (SYS_splice, &[Fd, OneOf(&[0]), Fd, OneOf(&[0]), Number, Number]),
    (SYS_tee, &[Fd, Fd, Number, Number]),
    (SYS_vmsplice, &[Fd, Buffers, Number]),
    (SYS_copy_file_range, &[Fd, Words(1), Fd, Words(1), Number, Number]),
    (SYS_close, &[Fd]),
    (SYS_dup2, &[Fd, Fd]),
    (SYS_fcntl, &[Fd, OneOf(&[F_SETFL]), OneOf(&[O_NONBLOCK, 0])]),
    (SYS_fcntl, &[Fd, OneOf(&[F_GETLK, F_SETLK, F_SETLKW, F_OFD_SETLKW]), Words(4)]),
    (SYS_flock, &[Fd, Number]),
    (SYS_openat, &[HERE, Path, OPEN, MODE]),
    (SYS_open, &[OWN_FILES, OneOf(&[O_RDONLY])]),
    (SYS_creat, &[Path, MODE]),
    (SYS_faccessat2, &[HERE, Path, Number, AT]),
    (SYS_fstat, &[Fd, Out]),
    (SYS_newfstatat, &[Fd, Path, Out, AT]),
    (SYS_statx, &[HERE, Path, AT, Number, Out]),
    (SYS_mkdirat, &[HERE, Path, MODE]),
    (SYS_unlinkat, &[HERE, Path, AT]),
    (SYS_renameat2, &[HERE, Path, HERE, Path, OneOf(&[0, 1, 2])]),
    (SYS_link, &[Path, Path]),
    (SYS_symlink, &[Path, Path]),
    (SYS_readlink, &[Path, Out, Number]),
    (SYS_truncate, &[Path, Number]),
    (SYS_utimensat, &[OneOf(&[AT_FDCWD]), Path, Words(4), AT]),
    (SYS_utimes, &[Path, Words(4)]),
    (SYS_getcwd, &[Out, Number]),
];

const WAITS: &[Call] = &[
    (SYS_poll, &[Polled, Number]),
    (SYS_ppoll, &[Polled, Words(2), Words(1), SET_SIZE]),
    (SYS_select, &[Number, Words(1), Words(1), Words(1), Words(2)]),
    (SYS_pselect6, &[Number, Words(1), Words(1), Out, Words(2), Words(2)]),
    (SYS_epoll_ctl, &[Fd, OneOf(&[1, 2, 3]), Fd, Ints(3)]),
    (SYS_epoll_wait, &[Fd, Out, Number, Number]),
    (SYS_epoll_pwait2, &[Fd, Out, Number, Words(2), Words(1), SET_SIZE]),
    (SYS_futex, &[Out, FUTEX, Number, Words(2), Out, Number]),
    (SYS_futex, &[Out, FUTEX, Number, Number, Out, Number]),
    (SYS_wait4, &[Number, Out, Number, Out]),
    (SYS_waitid, &[Number, Number, Out, Number, Out]),
    (SYS_sched_yield, &[]),
    (SYS_kill, &[Pid, SIGNAL]),
    (SYS_tgkill, &[Pid, Pid, SIGNAL]),
    (SYS_rt_sigqueueinfo, &[Pid, SIGNAL, Ints(8)]),
    (SYS_rt_sigaction, &[SIGNAL, Action, Out, SET_SIZE]),
    (SYS_rt_sigprocmask, &[OneOf(&[0, 1, 2, 3]), Words(1), Out, SET_SIZE]),
    (SYS_rt_sigsuspend, &[Words(1), SET_SIZE]),
    (SYS_rt_sigtimedwait, &[Words(1), Out, Words(2), SET_SIZE]),
    (SYS_pause, &[]),
    (SYS_exit, &[OneOf(&[0])]),
];

const TIMES: &[Call] = &[
    (SYS_clock_gettime, &[CLOCK, Out]),
    (SYS_gettimeofday, &[Out, Out]),
    (SYS_time, &[Out]),
    (SYS_clock_nanosleep, &[CLOCK, Number, Words(2), Out]),
    (SYS_alarm, &[Number]),
    (SYS_setitimer, &[Number, Words(4), Out]),
    (SYS_getitimer, &[Number, Out]),
    (SYS_timer_create, &[CLOCK, Ints(6), Out]),
    (SYS_timer_settime, &[Number, Number, Words(4), Out]),
    (SYS_timer_gettime, &[Number, Out]),
    (SYS_timer_getoverrun, &[Number]),
    (SYS_timer_delete, &[Number]),
    (SYS_timerfd_create, &[CLOCK, NEW_FD]),
    (SYS_timerfd_settime, &[Fd, Number, Words(4), Out]),
    (SYS_timerfd_gettime, &[Fd, Out]),
    (SYS_getrandom, &[Out, Number, Number]),
    (SYS_getrusage, &[Number, Out]),
    (SYS_times, &[Out]),
    (SYS_sysinfo, &[Out]),
    (SYS_getcpu, &[Out, Out]),
    (SYS_uname, &[Out]),
];

const SOCKETS: &[Call] = &[
    (
        SYS_socket,
        &[OneOf(&[AF_INET, AF_INET6, AF_UNIX]), OneOf(&[1, 2, 0x801, 0x802, 3]), OneOf(&[0])],
    ),
    (
        SYS_socket,
        &[OneOf(&[AF_NETLINK]), OneOf(&[SOCK_RAW]), OneOf(&[NETLINK_ROUTE, NETLINK_RDMA])],
    ),
    (SYS_bind, &[Fd, Address]),
    (SYS_connect, &[Fd, Address]),
    (SYS_listen, &[Fd, Number]),
    (SYS_accept4, &[Fd, Out, Room, NEW_FD]),
    (SYS_shutdown, &[Fd, Number]),
    (SYS_getsockname, &[Fd, Out, Room]),
    (SYS_getpeername, &[Fd, Out, Room]),
    (SYS_setsockopt, &[Fd, LEVEL, OPTION, Words(2), OneOf(&[16, 4, 8, 1, 0, -1, i32::MAX])]),
    (SYS_getsockopt, &[Fd, LEVEL, OPTION, Out, Room]),
    (SYS_sendto, &[Fd, Data, MESSAGE, Address]),
    (SYS_sendto, &[Fd, Out, Number, MESSAGE]),
    (SYS_recvfrom, &[Fd, Out, Number, MESSAGE, Out, Room]),
    (SYS_sendmsg, &[Fd, Message, MESSAGE]),
    (SYS_recvmsg, &[Fd, Message, MESSAGE]),
    (SYS_sendmmsg, &[Fd, Messages, MESSAGE]),
    (SYS_recvmmsg, &[Fd, Messages, MESSAGE, Words(2)]),
    (SYS_ioctl, &[Fd, OneOf(&[FIONREAD as _, TIOCOUTQ as _, SIOCOUTQNSD as _]), Out]),
    (SYS_ioctl, &[Fd, INTERFACE, Interface]),
    (SYS_close, &[Fd]),
];

pub const ALL: [&[Call]; 5] = [SOCKETS, FILES, WAITS, TIMES, MEMORY];

impl Maker<'_, '_> {
    /// Adds one of these to the script.
    pub fn call(&mut self, calls: &[Call]) {
        let (number, args) = self.input.pick(calls);
        let args = Vec::from_iter(args.iter().flat_map(|arg| self.make(*arg)));
        self.script.call(number, &args);
    }
}
