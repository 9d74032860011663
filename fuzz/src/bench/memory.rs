//! The memory that both hosts register, and which of it may change.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use verbsim_verbs::Access;
use verbsim_verbs::raw::{MrChange, MrInfo};

use super::objects::{Id, Kind};
use super::{Bench, Side};
use crate::input::Input;

const EACH_HOST: usize = 8192;

#[derive(Clone)]
pub struct Region {
    pub info: MrInfo,
    pub bytes: Range<usize>,
    access: Access,
}

pub struct Memory {
    bytes: Vec<Cell<u8>>,
    /// What it held at the last check.
    before: Vec<u8>,
    pub regions: BTreeMap<Id, Region>,
    /// What is registered for writing now, and what was at some time since the last check.
    writable: BTreeMap<Id, Range<usize>>,
    was_writable: Vec<Range<usize>>,
}

impl Memory {
    pub fn new() -> Self {
        let mut before = (0..251).collect::<Vec<u8>>().repeat(2 * EACH_HOST / 251 + 1);
        before.truncate(2 * EACH_HOST);
        let bytes = before.iter().copied().map(Cell::new).collect();
        let (regions, writable, was_writable) = Default::default();
        Self { bytes, before, regions, writable, was_writable }
    }

    fn choose(&self, side: Side, input: &mut Input<'_>) -> (Range<usize>, *mut u8) {
        let start = side as usize * EACH_HOST + input.pick(&[64, 1024, 1027, 2048]);
        let bytes = start..start + input.pick(&[5000, 1024, 64, 8, 1, 0]);
        (bytes, self.bytes[start..].as_ptr().cast_mut().cast())
    }

    fn set(&mut self, id: Id, region: Region) {
        self.forget(id);
        if region.access.contains(Access::LOCAL_WRITE) {
            self.writable.insert(id, region.bytes.clone());
        }
        self.regions.insert(id, region);
    }

    pub fn forget(&mut self, id: Id) {
        self.was_writable.extend(self.writable.remove(&id));
    }

    pub fn check(&mut self) {
        // SAFETY: a `Cell<u8>` is a byte, and the simulator does not run during this function.
        let now =
            unsafe { std::slice::from_raw_parts(self.bytes.as_ptr().cast(), self.bytes.len()) };
        for bytes in self.was_writable.drain(..).chain(self.writable.values().cloned()) {
            self.before[bytes.clone()].copy_from_slice(&now[bytes]);
        }
        assert!(self.before == now, "memory changed outside every writable region");
    }
}

/// All but the last two flags, less what the input takes away.
pub fn access(input: &mut Input<'_>) -> Access {
    let usual = Access::LOCAL_WRITE | Access::REMOTE | Access::MW_BIND;
    let changes = [0, 0, 0, 2, 4, 8, 16, 14, 27, 31, 32, 1];
    Access::from_bits_retain(usual.bits() ^ input.number(&changes))
}

impl Bench {
    pub(super) fn reg_mr(&mut self, side: Side, pd: Id, input: &mut Input<'_>) -> Option<Id> {
        let ((bytes, at), access) = (self.memory.choose(side, input), access(input));
        let host = self.host(side);
        // SAFETY: the memory outlives the simulation's use of it, and is made of cells.
        let info = unsafe { host.raw().reg_mr(self.objects.handle(pd), at, bytes.len(), access) };
        let info = self.objects.check_call(side, &[pd], info)?;
        let id = self.objects.add(side, Kind::Mr, info.handle.0, &[pd]);
        self.memory.set(id, Region { info, bytes, access });
        Some(id)
    }

    pub(super) fn rereg_mr(&mut self, side: Side, input: &mut Input<'_>) -> Option<()> {
        let mr = self.objects.pick(side, Kind::Mr, input)?;
        let (mut region, mut change) = (self.memory.regions[&mr].clone(), MrChange::default());
        if input.flag() {
            let (bytes, at) = self.memory.choose(side, input);
            (change.memory, region.bytes) = (Some((at, bytes.len())), bytes);
        }
        if input.flag() {
            region.access = *change.access.insert(access(input));
        }
        let pd = if input.flag() { self.objects.pick(side, Kind::Pd, input) } else { None };
        change.pd = pd.map(|pd| self.objects.handle(pd));
        // SAFETY: as in `reg_mr`.
        let info = unsafe { self.host(side).raw().rereg_mr(region.info.handle, change) };
        region.info = self.objects.check_call(side, &[mr, pd.unwrap_or(mr)], info)?;
        if let Some(pd) = pd {
            self.objects[mr].parents = vec![pd];
        }
        self.memory.set(mr, region);
        Some(())
    }
}
