//! The seccomp filter, which hands some system calls to the scheduler and lets the rest through.

use std::ffi::{c_int, c_long};

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};
use verbsim_dropin::protocol::doorbell::UNFILTERED;

/// What becomes of one system call.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Rule {
    Catch(c_long),
    /// Only if the low half of the argument at this index has one of these values.
    CatchIf(c_long, u32, &'static [u32]),
    /// It fails with this errno.
    Refuse(c_long, c_int),
}

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

const X86_64: u32 = 0xC000_003E;
const FIRST_X32_CALL: u32 = 0x4000_0000;

const WITHOUT_ARGUMENTS: [c_long; 5] =
    [libc::SYS_pause, libc::SYS_fork, libc::SYS_vfork, libc::SYS_sched_yield, libc::SYS_getppid];

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Skips `jt` instructions if the test holds, and otherwise `jf`.
fn branch(test: u32, k: u32, jt: usize, jf: usize) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: jt as u8, jf: jf as u8, k }
}

fn refuse(errno: c_int) -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// A call that no rule names is judged by its number alone, so the kernel caches its verdict.
pub(crate) fn compile(rules: impl IntoIterator<Item = Rule>) -> Vec<sock_filter> {
    let allow = statement(BPF_RET, libc::SECCOMP_RET_ALLOW);
    let to_end = statement(BPF_JMP | BPF_JA, 0);
    let mut program = vec![
        load(ARCHITECTURE),
        branch(BPF_JEQ, X86_64, 0, 2),
        load(NUMBER),
        branch(BPF_JGE, FIRST_X32_CALL, 0, 1),
        refuse(libc::ENOSYS),
    ];
    for rule in rules {
        let (number, body) = match rule {
            Rule::Catch(number) => (number, vec![to_end]),
            Rule::Refuse(number, errno) => (number, vec![refuse(errno)]),
            Rule::CatchIf(number, index, values) => {
                let test =
                    |(at, value): (usize, &u32)| branch(BPF_JEQ, *value, values.len() - at, 0);
                let tests = values.iter().enumerate().map(test);
                let start = [load(ARGUMENTS + 8 * index)].into_iter();
                (number, start.chain(tests).chain([allow, to_end]).collect())
            }
        };
        program.push(branch(BPF_JEQ, number as u32, 0, body.len()));
        program.extend(body);
    }
    program.push(allow);
    let end = program.len();
    for (at, jump) in program.iter_mut().enumerate().filter(|(_, it)| it.code == to_end.code) {
        jump.k = (end - at - 1) as u32;
    }
    // The register of a first argument that a call does not have may still hold the mark.
    let test = |(at, number): (usize, &c_long)| {
        branch(BPF_JEQ, *number as u32, WITHOUT_ARGUMENTS.len() - at + 2, 0)
    };
    program.push(load(NUMBER));
    program.extend(WITHOUT_ARGUMENTS.iter().enumerate().map(test));
    program.extend([
        load(ARGUMENTS + 4),
        branch(BPF_JEQ, (UNFILTERED >> 32) as u32, 0, 1),
        allow,
        statement(BPF_RET, libc::SECCOMP_RET_USER_NOTIF),
    ]);
    program
}
