//! A process as gdb's remote protocol sees it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use gdbstub::common::{Signal, Tid};
use gdbstub::target::ext::auxv::{Auxv, AuxvOps};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::breakpoints::{
    Breakpoints, BreakpointsOps, SwBreakpoint, SwBreakpointOps,
};
use gdbstub::target::{Target, TargetError, TargetResult};
use gdbstub_arch::x86::X86_64_SSE;
use gdbstub_arch::x86::reg::X86_64CoreRegs;

use crate::os::Memory;
use crate::os::ptrace::{self, Registers};
use crate::process::Process;
use crate::task::Task;
use crate::tracee::Snapshot;

/// Offsets in the x87 and SSE state.
const MXCSR: usize = 24;
const ST: usize = 32;
const XMM: usize = 160;

pub(super) struct Inferior {
    pub process: Rc<Process>,
    pub breakpoints: BTreeSet<u64>,
    pub orders: Orders,
    /// Whether gdb has written to it.
    pub is_changed: bool,
    /// The thread that stopped last. gdb takes the first that is listed for that, as it connects.
    pub current: Tid,
}

/// How gdb last asked the threads to go on. All do, in the run's own order.
#[derive(Default)]
pub(super) struct Orders {
    pub stepped: BTreeSet<Tid>,
    pub signalled: BTreeSet<Tid>,
    named: BTreeSet<Tid>,
    /// gdb believes that only the named ones run.
    is_locked: bool,
}

impl Orders {
    pub fn may_stop(&self, tid: Tid) -> bool {
        !self.is_locked || self.named.contains(&tid)
    }

    fn add(&mut self, tid: Tid, signal: Option<Signal>) {
        self.named.insert(tid);
        self.signalled.extend(signal.map(|_| tid));
    }
}

pub(super) fn tid_of(task: &Task) -> Tid {
    Tid::new(task.own_tid as usize).unwrap_or(Tid::MAX)
}

fn general(it: &mut Registers) -> [&mut u64; 16] {
    let Registers {
        rax,
        rbx,
        rcx,
        rdx,
        rsi,
        rdi,
        rbp,
        rsp,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        ..
    } = it;
    [rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15]
}

impl Inferior {
    fn task(&self, tid: Tid) -> TargetResult<Rc<Task>, Self> {
        self.process.tasks().find(|task| tid_of(task) == tid).ok_or(TargetError::NonFatal)
    }

    pub fn memory(&self) -> Option<Memory> {
        self.process.tasks().next().map(|task| task.tracee.memory())
    }

    fn file(&self) -> TargetResult<std::fs::File, Self> {
        Ok(self.memory().ok_or(TargetError::NonFatal)?.by_force()?)
    }

    fn snapshot(&self, tid: Tid) -> TargetResult<Snapshot, Self> {
        self.task(tid)?.tracee.snapshot().ok_or(TargetError::NonFatal)
    }
}

impl Target for Inferior {
    type Arch = X86_64_SSE;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, Self::Arch, Self::Error> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_auxv(&mut self) -> Option<AuxvOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadBase for Inferior {
    fn read_registers(&mut self, into: &mut X86_64CoreRegs, tid: Tid) -> TargetResult<(), Self> {
        let (mut registers, vectors) = self.snapshot(tid)?;
        into.regs = general(&mut registers).map(|value| *value);
        (into.rip, into.eflags) = (registers.rip, registers.eflags as u32);
        (into.segments.cs, into.segments.ss) = (registers.cs as u32, registers.ss as u32);
        let bytes: &[u8] = bytemuck::cast_slice(&vectors);
        into.mxcsr = bytemuck::pod_read_unaligned(&bytes[MXCSR..][..4]);
        into.st =
            std::array::from_fn(|at| bytemuck::pod_read_unaligned(&bytes[ST + 16 * at..][..10]));
        into.xmm = bytemuck::pod_read_unaligned(&bytes[XMM..][..256]);
        Ok(())
    }

    fn write_registers(&mut self, new: &X86_64CoreRegs, tid: Tid) -> TargetResult<(), Self> {
        let ((mut registers, mut vectors), task) = (self.snapshot(tid)?, self.task(tid)?);
        // One that is in a call is the scheduler's.
        if !task.tracee.is_held() || registers.orig_rax != u64::MAX {
            return Err(TargetError::NonFatal);
        }
        general(&mut registers).into_iter().zip(new.regs).for_each(|(it, value)| *it = value);
        (registers.rip, registers.eflags, self.is_changed) = (new.rip, new.eflags.into(), true);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut vectors);
        bytes[XMM..][..256].copy_from_slice(bytemuck::cast_slice(&new.xmm));
        ptrace::set_registers(task.tracee.tid(), &registers)?;
        Ok(ptrace::set_vectors(task.tracee.tid(), &vectors)?)
    }

    fn read_addrs(&mut self, start: u64, into: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        Ok(self.file()?.read_at(into, start)?)
    }

    fn write_addrs(&mut self, start: u64, bytes: &[u8], _: Tid) -> TargetResult<(), Self> {
        self.is_changed |= !bytes.is_empty();
        Ok(self.file()?.write_all_at(bytes, start)?)
    }

    fn list_active_threads(&mut self, each: &mut dyn FnMut(Tid)) -> Result<(), Infallible> {
        let mut all: Vec<_> = self.process.tasks().map(|task| tid_of(&task)).collect();
        all.sort_by_key(|tid| *tid != self.current);
        all.into_iter().for_each(each);
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadResume for Inferior {
    fn resume(&mut self) -> Result<(), Infallible> {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<(), Infallible> {
        self.orders = Orders::default();
        Ok(())
    }

    fn set_resume_action_continue(
        &mut self,
        tid: Tid,
        signal: Option<Signal>,
    ) -> Result<(), Infallible> {
        self.orders.add(tid, signal);
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSingleStep for Inferior {
    fn set_resume_action_step(
        &mut self,
        tid: Tid,
        signal: Option<Signal>,
    ) -> Result<(), Infallible> {
        self.orders.add(tid, signal);
        self.orders.stepped.insert(tid);
        Ok(())
    }
}

impl MultiThreadSchedulerLocking for Inferior {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Infallible> {
        self.orders.is_locked = true;
        Ok(())
    }
}

impl Breakpoints for Inferior {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Inferior {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.file()?.read_exact_at(&mut [0], address)?;
        self.breakpoints.insert(address);
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(self.breakpoints.remove(&address))
    }
}

impl Auxv for Inferior {
    fn get_auxv(&self, offset: u64, most: usize, into: &mut [u8]) -> TargetResult<usize, Self> {
        let all = std::fs::read(format!("/proc/{}/auxv", self.process.group.pid))?;
        // The program was not given its vDSO.
        let is_kept = |entry: &&[u8]| !entry.starts_with(&libc::AT_SYSINFO_EHDR.to_ne_bytes());
        let all = Vec::from_iter(all.chunks(16).filter(is_kept).flatten().copied());
        let rest = all.get(offset as usize..).unwrap_or_default();
        let len = rest.len().min(most).min(into.len());
        into[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }
}
