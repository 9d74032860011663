//! What a program's file says about whether it can run here, and replay.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Mutex, PoisonError};

use bytemuck::{Pod, Zeroable};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use memchr::memmem;

/// Why a program is refused. It follows the program's name.
pub(crate) const FOREIGN: &str = "is not an x86-64 program";
const HAS_OWN_VERBS: &str =
    "has libibverbs linked in statically, so verbsim cannot stand in for it; link it dynamically";

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Findings {
    pub obstacle: Option<&'static str>,
    /// Whether its own code has an instruction that gives true randomness.
    pub has_rdrand: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    addresses: [u64; 2],
    size: u64,
    rest: [u64; 2],
}

/// Nothing is found in a script, which is its interpreter's affair.
pub(crate) fn inspect(file: &File) -> Findings {
    /// A script may start one program thousands of times.
    static KNOWN: Mutex<BTreeMap<(u64, u64, i64, i64), Findings>> = Mutex::new(BTreeMap::new());
    let Ok(metadata) = file.metadata() else { return Findings::default() };
    let identity = (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    *known
        .entry(identity)
        .or_insert_with(|| read_findings(file, metadata.len()).unwrap_or_default())
}

fn read_findings(file: &File, len: u64) -> Option<Findings> {
    if read::<[u8; 4]>(file, 0)? != *b"\x7FELF" {
        return None;
    }
    if read::<u8>(file, 4)? != libc::ELFCLASS64 || read::<u16>(file, 18)? != libc::EM_X86_64 {
        return Some(Findings { obstacle: Some(FOREIGN), ..Findings::default() });
    }
    let (table, size, count) =
        (read::<u64>(file, 32)?, read::<u16>(file, 54)?, read::<u16>(file, 56)?);
    let segment = |index| read(file, table.checked_add(u64::from(index) * u64::from(size))?);
    let segments: Vec<Segment> = (0..count).map(segment).collect::<Option<_>>()?;
    let is_static = segments.iter().all(|segment| segment.kind != libc::PT_INTERP);
    let mut findings = Findings::default();
    for segment in segments.iter().filter(|it| it.kind == libc::PT_LOAD && it.size <= len) {
        let is_code = segment.flags & libc::PF_X != 0;
        if is_code || is_static {
            let mut bytes = vec![0; segment.size as usize];
            file.read_exact_at(&mut bytes, segment.offset).ok()?;
            findings.has_rdrand |= is_code && has_rdrand(&bytes);
            // Every version of the library starts its messages so.
            if is_static && memmem::find(&bytes, b"libibverbs: Warning").is_some() {
                findings.obstacle = Some(HAS_OWN_VERBS);
            }
        }
    }
    Some(findings)
}

fn read<T: Pod>(file: &File, at: u64) -> Option<T> {
    let mut value = T::zeroed();
    file.read_exact_at(bytemuck::bytes_of_mut(&mut value), at).ok().map(|()| value)
}

/// Its bytes also turn up inside other instructions, so each is decoded from some way before, by
/// when a decoder has found the instructions' true starts.
fn has_rdrand(code: &[u8]) -> bool {
    const RUN_UP: usize = 256;
    let mut candidates = memmem::find_iter(code, &[0x0F, 0xC7]);
    candidates.any(|at| {
        let decodes = || {
            let before = &code[at.saturating_sub(RUN_UP)..at + 3];
            let last = Decoder::new(64, before, DecoderOptions::NONE).into_iter().last();
            last.is_some_and(|it| matches!(it.mnemonic(), Mnemonic::Rdrand | Mnemonic::Rdseed))
        };
        code.get(at + 2).is_some_and(|operand| *operand >= 0xF0) && decodes()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rdrand_is_told_from_the_same_bytes_in_an_operand() {
        // nop; rdrand rax; ret. And: mov eax, 0xF0C70F00; ret.
        assert!(has_rdrand(&[0x90, 0x48, 0x0F, 0xC7, 0xF0, 0xC3]));
        assert!(!has_rdrand(&[0xB8, 0x00, 0x0F, 0xC7, 0xF0, 0xC3]));
    }
}
