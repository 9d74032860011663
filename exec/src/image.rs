//! Prepares a program that the kernel has just loaded, before its first instruction.

use std::fs::File;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Once;

use crate::os::{self, Memory, agent, procfs, ptrace};
use crate::process::{Process, Space, Task};
use crate::program::Tree;
use crate::run::Run;
use crate::signals::bit;
use crate::syscall::{Sigaction, trap_rdrands};
use crate::thread::{Birth, Thread};
use crate::tracee::{Abort, Borrowed, Tracee};
use crate::{ExecError, elf};

/// Where the first stack ends when addresses are not random.
const STACK_TOP: u64 = 0x7FFF_FFFF_F000;
/// The program's frames start a multiple of this below that, whatever its environment holds.
const STRING_ROOM: u64 = 256 << 10;
/// They then start up to this much lower, by the seed, since libc names temporary files by them.
const STACK_SPREAD: u64 = 64 << 10;
/// A smaller stack has no room for either.
const LEAST_STACK: u64 = 4 << 20;
const PAGE: u64 = 4096;

const RANDOM_ADDRESSES: &str =
    "has random addresses; in Docker add `--security-opt seccomp=unconfined`";

/// What the kernel has left on a new program's stack.
struct Arguments {
    argv: Vec<u64>,
    envp: Vec<u64>,
    auxv: Vec<[u64; 2]>,
}

impl Arguments {
    fn read(memory: Memory, start: u64) -> Result<Self, Abort> {
        let (mut next, mut page) = (start, Vec::new().into_iter());
        let mut word = || -> Result<u64, Abort> {
            if page.len() == 0 {
                page = memory.read_list(next, (PAGE - next % PAGE) / 8)?.into_iter();
                next += 8 * page.len() as u64;
            }
            Ok(page.next().unwrap_or_default())
        };
        word()?;
        let mut list = || {
            std::iter::from_fn(|| word().map(|it| (it != 0).then_some(it)).transpose())
                .collect::<Result<_, _>>()
        };
        let (argv, envp, mut auxv) = (list()?, list()?, Vec::new());
        while let entry @ [(1..), _] = [word()?, word()?] {
            auxv.push(entry);
        }
        Ok(Self { argv, envp, auxv })
    }

    fn value(&self, key: u64) -> u64 {
        self.auxv.iter().find(|entry| entry[0] == key).map_or(0, |entry| entry[1])
    }

    fn words(&self) -> Vec<u64> {
        let count = [self.argv.len() as u64];
        [&count[..], &self.argv, &[0], &self.envp, &[0], self.auxv.as_flattened(), &[0, 0]].concat()
    }
}

/// In the background, makes the drop-in's files and inspects this process's own C library, since nearly
/// every program loads that too.
pub(crate) fn read_ahead() {
    static ONCE: Once = Once::new();
    let inspect = || {
        let _ = crate::library::Library::get();
        procfs::own_c_library().iter().flat_map(File::open).for_each(|it| drop(elf::inspect(&it)));
        crate::imports::prepare();
    };
    // Without the thread, each is done when it is first needed.
    ONCE.call_once(|| drop(std::thread::Builder::new().spawn(inspect)));
}

/// Takes a thread that is held after its `execve` into the run, as the first of a new process.
pub(crate) fn start(
    run: &Rc<Run>,
    tracee: &Tracee,
    task: &Rc<Task>,
    tree: &Rc<Tree>,
) -> Result<(), Abort> {
    const CODE_SEGMENT_64: u64 = 0x33;
    let file = File::open(format!("/proc/{}/exe", task.pid));
    file.iter().for_each(|file| crate::imports::check(run, file));
    let findings = file.map(|file| elf::inspect(&file)).unwrap_or_default();
    let is_foreign = tracee.registers()?.cs != CODE_SEGMENT_64;
    if let Some(obstacle) = findings.obstacle.or(is_foreign.then_some(elf::FOREIGN)) {
        run.fail(ExecError::Usage(format!("{} {obstacle}", procfs::name_of(task.pid))));
        return Err(Abort::Gone);
    }
    let (agent, has_fixed_addresses) = match run.is_virtual() {
        true => prepare(run, tracee, task, &findings)?,
        false => add_preload(run, tracee).map(|()| (0, true))?,
    };
    let process = &join(run, tracee, task, tree, agent)?.process;
    if !has_fixed_addresses {
        process.cannot_replay(run, RANDOM_ADDRESSES);
    }
    Ok(())
}

/// Makes it the first thread of a new simulated process, whose agent is at this address.
pub(crate) fn join(
    run: &Rc<Run>,
    tracee: &Tracee,
    task: &Rc<Task>,
    tree: &Rc<Tree>,
    agent: u64,
) -> Result<Rc<Thread>, Abort> {
    let parts = (Rc::clone(task), Space::new(run, agent), Rc::clone(tree));
    Process::start(run, parts, None, tracee.succeed(task.pid, &task.pidfd), Birth::Exec)
        .ok_or(Abort::Gone)
}

/// Gives the agent's address, and whether the program's addresses are the same in every run.
fn prepare(
    run: &Run,
    tracee: &Tracee,
    task: &Task,
    findings: &elf::Findings,
) -> Result<(u64, bool), Abort> {
    const SYSCALL: u64 = 0x050F;
    let (memory, mut registers) = (tracee.memory(), tracee.registers()?);
    let mut arguments = Arguments::read(memory, registers.rsp)?;
    let mut random = [0; 16];
    task.fill_random(&mut random);
    memory.write(arguments.value(libc::AT_RANDOM), &random)?;
    // Without the vDSO, reading a clock is a system call.
    arguments.auxv.retain(|entry| entry[0] != libc::AT_SYSINFO_EHDR);

    let bias = arguments.value(libc::AT_ENTRY).wrapping_sub(findings.entry);
    trap_rdrands(tracee, findings.rdrands.iter().map(|site| site.address.wrapping_add(bias)))?;

    let words = arguments.words();
    let is_fixed = STACK_TOP - arguments.value(libc::AT_EXECFN) <= 2 * PAGE;
    if is_fixed && os::stack_limit(task.pid) >= LEAST_STACK {
        let below = (STACK_TOP - registers.rsp).next_multiple_of(STRING_ROOM);
        registers.rsp = (STACK_TOP - below - run.machine.draw("stack", 0) % STACK_SPREAD) & !15;
    }

    let (entry, tid) = (registers.rip, tracee.tid());
    let code: u64 = memory.read(entry)?;
    ptrace::poke(tid, entry, SYSCALL).map_err(|_| Abort::Untraceable)?;
    let is_static = arguments.value(libc::AT_BASE) == 0;
    let agent =
        tracee.borrow(entry, |thread| install_agent(run, thread, registers.rsp, is_static))?;
    ptrace::poke(tid, entry, code).map_err(|_| Abort::Gone)?;
    memory.write_bytes(registers.rsp, bytemuck::cast_slice(&words))?;
    tracee.set_registers(&registers)?;
    tracee.set_signal_mask(tracee.signal_mask()? & !bit(libc::SIGSEGV))?;
    Ok((agent, is_fixed))
}

/// Gives its address. The stack is grown to `stack`, which only the thread itself can do.
fn install_agent(
    run: &Run,
    thread: &Borrowed<'_>,
    stack: u64,
    is_static: bool,
) -> Result<u64, Abort> {
    const ARCH_SET_CPUID: u64 = 0x1012;
    let done = |result: i64| u64::try_from(result).map_err(|_| Abort::Errno(-result as i32));
    let fd = done(thread.receive(run.agent.as_fd())?)?;
    let (code, data) = (libc::PROT_READ | libc::PROT_EXEC, libc::PROT_READ | libc::PROT_WRITE);
    let mapping = [0, agent::SIZE, data as u64, libc::MAP_SHARED as u64, fd];
    let start = done(thread.call(libc::SYS_mmap, &mapping)?)?;
    done(thread.call(libc::SYS_mprotect, &[start, agent::DATA, code as u64])?)?;
    thread.call(libc::SYS_close, &[fd])?;

    let action = Sigaction::of_agent(start);
    let words: [u64; 4] = bytemuck::cast(action);
    run.agent.data().scratch.iter().zip(words).for_each(|(word, value)| word.set(value));
    let (new, old) = (start + agent::SCRATCH, stack - size_of::<Sigaction>() as u64);
    done(thread.call_unfiltered(libc::SYS_rt_sigaction, libc::SIGSEGV, &[new, old, 8])?)?;
    thread.call_unfiltered(libc::SYS_prctl, libc::PR_SET_TSC, &[libc::PR_TSC_SIGSEGV as u64])?;
    // Otherwise the library does this. Not every processor can.
    if is_static {
        thread.call(libc::SYS_arch_prctl, &[ARCH_SET_CPUID, 0])?;
    }
    Ok(start)
}

/// Puts the library in front of the program's own `LD_PRELOAD`, unless it is there.
fn add_preload(run: &Run, tracee: &Tracee) -> Result<(), Abort> {
    const KEY: &[u8] = b"LD_PRELOAD=";
    let (memory, mut registers, ours) = (tracee.memory(), tracee.registers()?, run.library.paths());
    let mut arguments = Arguments::read(memory, registers.rsp)?;
    let is_preload =
        |address: &u64| memory.read::<[u8; KEY.len()]>(*address).is_ok_and(|it| it == KEY);
    let given = arguments.envp.iter().rfind(|address| is_preload(address));
    let theirs = given.map(|at| memory.read_text(at + KEY.len() as u64, 64 << 10)).transpose()?;
    let theirs = theirs.unwrap_or_default();
    if memchr::memmem::find(&theirs, ours.as_bytes()).is_some() {
        return Ok(());
    }
    let variable = [KEY, ours.as_bytes(), b" ", &theirs, b"\0"].concat();
    let at = registers.rsp - variable.len() as u64;
    arguments.envp.retain(|address| !is_preload(address));
    arguments.envp.push(at);
    let words = arguments.words();
    registers.rsp = (at - 8 * words.len() as u64) & !15;
    memory.write_bytes(at, &variable)?;
    memory.write_bytes(registers.rsp, bytemuck::cast_slice(&words))?;
    tracee.set_registers(&registers)
}
