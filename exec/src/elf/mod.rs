//! What a program's file says about whether it can run here, and what must be mended first.

pub(crate) mod imports;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{Pod, Zeroable};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};
use memchr::memmem;

/// Why a program is refused. It follows the program's name.
pub(crate) const FOREIGN: &str = "is not an x86-64 program";
const HAS_OWN_VERBS: &str =
    "has libibverbs linked in statically, so verbsim cannot stand in for it; link it dynamically";

/// Every version of libibverbs starts its messages so.
const VERBS_MESSAGE: &[u8] = b"libibverbs: Warning";

/// A file is read in pieces that stay in the processor's cache, each with some bytes before and after.
const PIECE: u64 = 64 << 10;
const RUN_UP: usize = 256;
const OVERHANG: u64 = VERBS_MESSAGE.len() as u64;

#[derive(Debug, Clone, Default)]
pub(crate) struct Findings {
    pub obstacle: Option<&'static str>,
    /// Where it starts, by its own addresses.
    pub entry: u64,
    /// Its instructions that give true randomness.
    pub rdrands: Arc<[Site]>,
}

/// Where an instruction's opcode is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Site {
    pub offset: u64,
    pub address: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical_address: u64,
    size: u64,
    rest: [u64; 2],
}

/// An ELF file, as the loader sees it.
struct Elf<'a> {
    file: &'a File,
    len: u64,
    /// Whether it is for x86-64. If not, it is shown with no segments.
    is_native: bool,
    entry: u64,
    segments: Vec<Segment>,
}

impl<'a> Elf<'a> {
    fn open(file: &'a File, len: u64) -> Option<Self> {
        let mut elf = Self { file, len, is_native: false, entry: 0, segments: Vec::new() };
        let start: [u8; 20] = elf.read(0).filter(|it: &[u8; 20]| it.starts_with(b"\x7FELF"))?;
        if start[4] == libc::ELFCLASS64 && start[18..] == libc::EM_X86_64.to_le_bytes() {
            let [entry, table] = elf.read(24)?;
            elf.segments = elf.list(table, elf.read::<u16>(56)?.into())?;
            (elf.is_native, elf.entry) = (true, entry);
        }
        Some(elf)
    }

    fn read<T: Pod>(&self, at: u64) -> Option<T> {
        self.list(at, 1)?.pop()
    }

    fn list<T: Pod>(&self, at: u64, count: u64) -> Option<Vec<T>> {
        count.checked_mul(size_of::<T>() as u64).filter(|size| *size <= self.len)?;
        let mut list = vec![T::zeroed(); count as usize];
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut list), at).ok().map(|()| list)
    }
}

/// What has been read from files. A script may start one program thousands of times, and a sweep does.
struct Known<T>(Mutex<BTreeMap<(u64, u64, i64, i64), T>>);

impl<T: Clone + Default> Known<T> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn get(&self, file: &File, read: impl FnOnce(Elf<'_>) -> Option<T>) -> T {
        let Ok(metadata) = file.metadata() else { return T::default() };
        let identity = (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        // The lock is not held while a file is read, since another thread may want another file.
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = known().get(&identity).cloned();
        found.unwrap_or_else(|| {
            let new = Elf::open(file, metadata.len()).and_then(read).unwrap_or_default();
            known().entry(identity).or_insert(new).clone()
        })
    }
}

/// Nothing is found in a script, which is its interpreter's affair.
pub(crate) fn inspect(file: &File) -> Findings {
    static KNOWN: Known<Findings> = Known::new();
    KNOWN.get(file, read_findings)
}

fn read_findings(Elf { file, len, is_native, entry, segments }: Elf<'_>) -> Option<Findings> {
    let (mut obstacle, mut sites, mut bytes) =
        ((!is_native).then_some(FOREIGN), Vec::new(), Vec::new());
    // A library has no interpreter either, but nor has it an entry.
    let is_static = segments.iter().all(|segment| segment.kind != libc::PT_INTERP) && entry != 0;
    for segment in segments.iter().filter(|it| it.kind == libc::PT_LOAD && it.size <= len) {
        let is_code = segment.flags & libc::PF_X != 0;
        if !is_code && !is_static {
            continue;
        }
        for start in (0..segment.size).step_by(PIECE as usize) {
            let from = start.saturating_sub(RUN_UP as u64);
            bytes.resize(((start + PIECE + OVERHANG).min(segment.size) - from) as usize, 0);
            file.read_exact_at(&mut bytes, segment.offset.checked_add(from)?).ok()?;
            let found = rdrands(if is_code { &bytes } else { &[] }).map(|at| from + at);
            sites.extend(found.filter(|at| (start..start + PIECE).contains(at)).map(|at| Site {
                offset: segment.offset + at,
                address: segment.address.wrapping_add(at),
            }));
            if is_static && memmem::find(&bytes, VERBS_MESSAGE).is_some() {
                obstacle = Some(HAS_OWN_VERBS);
            }
        }
    }
    Some(Findings { obstacle, entry, rdrands: sites.into() })
}

/// Where `rdrand` and `rdseed` are. Their bytes also turn up inside other instructions, and in tables
/// among the code. So each is decoded from some way before, by when a decoder has found the
/// instructions' true starts, and has met one that no program has if these are no instructions.
fn rdrands(code: &[u8]) -> impl Iterator<Item = u64> {
    const FALSE_STARTS: usize = 8;
    let is_instruction = move |at: &usize| {
        let start = at.saturating_sub(RUN_UP);
        let decoder = Decoder::new(64, &code[start..at + 3], DecoderOptions::NONE);
        let all: Vec<_> = decoder.into_iter().collect();
        let is_odd = |it: &Instruction| {
            it.is_invalid() || it.is_privileged() && it.mnemonic() != Mnemonic::Hlt
        };
        all.last().is_some_and(|it| matches!(it.mnemonic(), Mnemonic::Rdrand | Mnemonic::Rdseed))
            && !all.iter().skip(if start > 0 { FALSE_STARTS } else { 0 }).any(is_odd)
    };
    let has_operand = |at: &usize| code.get(at + 2).is_some_and(|operand| *operand >= 0xF0);
    memmem::find_iter(code, &[0x0F, 0xC7])
        .filter(has_operand)
        .filter(is_instruction)
        .map(|at| at as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rdrand_is_told_from_the_same_bytes_elsewhere() {
        let found = |code: &[u8]| rdrands(code).collect::<Vec<_>>();
        // nop; rdrand rax; ret
        assert_eq!(found(&[0x90, 0x48, 0x0F, 0xC7, 0xF0, 0xC3]), [2]);
        // mov eax, 0xF0C70F00; ret
        assert_eq!(found(&[0xB8, 0x00, 0x0F, 0xC7, 0xF0, 0xC3]), []);
        // A table, which would begin with `in al, dx`.
        assert_eq!(found(&[0xEC, 0x90, 0x0F, 0xC7, 0xF0, 0xC3]), []);
    }
}
