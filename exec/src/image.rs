//! Prepares a program that the kernel has just loaded, before its first instruction.

use std::fs::File;
use std::os::fd::AsFd;

use std::sync::Once;

use crate::ExecError;
use crate::elf::{self, imports};
use crate::file_use::Access;
use crate::library::Library;
use crate::os::{self, Memory, agent, procfs, ptrace};
use crate::process::ThreadGroup;
use crate::run::Run;
use crate::signals::{Sigaction, bit};
use crate::tracee::{Abort, Injector, Result, Tracee};

/// Where the first stack ends when addresses are not random.
const STACK_TOP: u64 = 0x7FFF_FFFF_F000;
/// The program's frames start a multiple of this below that, whatever its environment holds.
const STRING_ROOM: u64 = 256 << 10;
/// They then start up to this much lower, by the seed, since libc names temporary files by them.
const STACK_SPREAD: u64 = 64 << 10;
/// A smaller stack has no room for either.
const LEAST_STACK: u64 = 4 << 20;
const PAGE: u64 = 4096;

/// It faults, and takes the place of the first byte of each `rdrand`'s opcode.
pub(crate) const HLT: u8 = 0xF4;

pub(crate) struct Image {
    /// Where the [agent] is, or 0 on the real clock.
    pub agent: u64,
    pub has_fixed_addresses: bool,
}

/// What the kernel has left on a new program's stack.
struct Arguments {
    argv: Vec<u64>,
    envp: Vec<u64>,
    auxv: Vec<[u64; 2]>,
}

impl Arguments {
    fn read(memory: Memory, start: u64) -> Result<Self> {
        let (mut next, mut page) = (start, Vec::new().into_iter());
        let mut word = || -> Result<u64> {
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

    fn are_fixed(&self) -> bool {
        STACK_TOP - self.value(libc::AT_EXECFN) <= 2 * PAGE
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
        let _ = Library::get();
        procfs::own_c_library().iter().flat_map(File::open).for_each(|it| drop(elf::inspect(&it)));
        imports::prepare();
    };
    // Without the thread, each is done when it is first needed.
    ONCE.call_once(|| os::spawn_elsewhere(inspect));
}

/// Prepares the program of a thread that is held after its `execve`.
pub(crate) fn prepare(run: &Run, tracee: &Tracee, group: &ThreadGroup) -> Result<Image> {
    const CODE_SEGMENT_64: u64 = 0x33;
    let link = format!("/proc/{}/exe", group.pid);
    if run.options.inspection.lists_files {
        // This shows a script's interpreter too, which no call names.
        std::fs::read_link(&link).iter().for_each(|path| run.report.note_file(path, Access::READ));
    }
    let file = File::open(link);
    file.iter().filter_map(imports::missing).for_each(|it| run.report.name_unsupported(&it));
    let findings = file.map(|file| elf::inspect(&file)).unwrap_or_default();
    let is_foreign = tracee.registers()?.cs != CODE_SEGMENT_64;
    if let Some(obstacle) = findings.obstacle.or(is_foreign.then_some(elf::FOREIGN)) {
        run.report.fail(ExecError::Usage(format!("{} {obstacle}", procfs::name_of(group.pid))));
        return Err(Abort::Gone);
    }
    match run.is_virtual() {
        true => virtualise(run, tracee, group, &findings),
        false => add_preload(&run.library, tracee)
            .map(|()| Image { agent: 0, has_fixed_addresses: true }),
    }
}

/// Of a thread that is held after its `execve`.
pub(crate) fn has_fixed_addresses(tracee: &Tracee) -> Result<bool> {
    Ok(Arguments::read(tracee.memory(), tracee.registers()?.rsp)?.are_fixed())
}

/// No processor lets `rdrand` trap, so a held thread's copy of each is changed.
pub(crate) fn trap_rdrands(tracee: &Tracee, opcodes: impl Iterator<Item = u64>) -> Result<()> {
    for opcode in opcodes {
        let (start, index) = (opcode & !7, (opcode & 7) as usize);
        let mut word: [u8; 8] = tracee.memory().read(start)?;
        word[index] = HLT;
        ptrace::poke(tracee.tid(), start, u64::from_le_bytes(word))
            .map_err(|_| Abort::Untraceable)?;
    }
    Ok(())
}

/// Takes away its real clocks and randomness.
fn virtualise(
    run: &Run,
    tracee: &Tracee,
    group: &ThreadGroup,
    findings: &elf::Findings,
) -> Result<Image> {
    const SYSCALL: u64 = 0x050F;
    let (memory, mut registers) = (tracee.memory(), tracee.registers()?);
    let mut arguments = Arguments::read(memory, registers.rsp)?;
    let mut random = [0; 16];
    group.fill_random(&mut random);
    memory.write(arguments.value(libc::AT_RANDOM), &random)?;
    // Without the vDSO, reading a clock is a system call.
    arguments.auxv.retain(|entry| entry[0] != libc::AT_SYSINFO_EHDR);

    let bias = arguments.value(libc::AT_ENTRY).wrapping_sub(findings.entry);
    trap_rdrands(tracee, findings.rdrands.iter().map(|site| site.address.wrapping_add(bias)))?;

    let words = arguments.words();
    let is_fixed = arguments.are_fixed();
    if is_fixed && os::stack_limit(group.pid) >= LEAST_STACK {
        let below = (STACK_TOP - registers.rsp).next_multiple_of(STRING_ROOM);
        registers.rsp = (STACK_TOP - below - run.machine.draw("stack", 0) % STACK_SPREAD) & !15;
    }

    let (entry, tid) = (registers.rip, tracee.tid());
    let code: u64 = memory.read(entry)?;
    ptrace::poke(tid, entry, SYSCALL).map_err(|_| Abort::Untraceable)?;
    let is_static = arguments.value(libc::AT_BASE) == 0;
    let agent =
        tracee.inject(entry, |thread| install_agent(run, thread, registers.rsp, is_static))?;
    ptrace::poke(tid, entry, code).map_err(|_| Abort::Gone)?;
    memory.write_bytes(registers.rsp, bytemuck::cast_slice(&words))?;
    tracee.set_registers(&registers)?;
    tracee.set_signal_mask(tracee.signal_mask()? & !bit(libc::SIGSEGV))?;
    Ok(Image { agent, has_fixed_addresses: is_fixed })
}

/// Gives its address. The stack is grown to `stack`, which only the thread itself can do.
fn install_agent(run: &Run, thread: &Injector<'_>, stack: u64, is_static: bool) -> Result<u64> {
    const ARCH_SET_CPUID: u64 = 0x1012;
    /// It has no effect, except that the filter lets the call through.
    const PROT_SEM: u64 = 8;
    let done = |result: i64| u64::try_from(result).map_err(|_| Abort::Errno(-result as i32));
    let fd = done(thread.receive(run.agent.as_fd())?)?;
    let (code, data) = (libc::PROT_READ | libc::PROT_EXEC, libc::PROT_READ | libc::PROT_WRITE);
    let mapping = [0, agent::SIZE, data as u64, libc::MAP_SHARED as u64, fd];
    let start = done(thread.call(libc::SYS_mmap, &mapping)?)?;
    done(thread.call(libc::SYS_mprotect, &[start, agent::DATA, code as u64 | PROT_SEM])?)?;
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
fn add_preload(library: &Library, tracee: &Tracee) -> Result<()> {
    const KEY: &[u8] = b"LD_PRELOAD=";
    let (memory, mut registers, ours) = (tracee.memory(), tracee.registers()?, library.paths());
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
