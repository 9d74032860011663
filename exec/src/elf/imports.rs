//! Names what a program or library wants of rdma-core that the drop-in lacks.
//!
//! The loader refuses such a file. A program that loads its transports as plug-ins then goes on
//! without verbs, and says nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use verbsim_dropin::{IMAGES, symbols};

use super::{Elf, Known};

const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6FFF_FEF5;
const DT_VERSYM: u64 = 0x6FFF_FFF0;
const DT_VERNEED: u64 = 0x6FFF_FFFE;
const VER_FLG_WEAK: u16 = 2;
const STB_WEAK: u8 = 2;
/// A version's index, without the bit that hides it.
const INDEX: u16 = 0x7FFF;
/// More than any linker makes of a list, so that a damaged one costs little.
const LONGEST_LIST: usize = 256;

static EXPORTED: LazyLock<BTreeSet<(&str, &str)>> =
    LazyLock::new(|| symbols::versioned().into_iter().collect());

/// Does now what the first call of [`missing`] would.
pub(crate) fn prepare() {
    LazyLock::force(&EXPORTED);
}

/// What a file that is being loaded will not find, as a report names it.
pub(crate) fn missing(file: &File) -> Option<String> {
    const SHOWN: usize = 3;
    static KNOWN: Known<Vec<String>> = Known::new();
    let lacking =
        Some(KNOWN.get(file, |elf| Object::open(elf)?.lacking())).filter(|it| !it.is_empty())?;
    let mut names = lacking[..lacking.len().min(SHOWN)].join(", ");
    if lacking.len() > SHOWN {
        names += &format!(" and {} more", lacking.len() - SHOWN);
    }
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
    Some(format!("{names} (needed by {})", path.display()))
}

macro_rules! records {
    ($($(#[$meta:meta])* $name:ident { $($field:ident: $type:ty),* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C)]
        struct $name { $($field: $type),* }
    )*};
}

records! {

    /// `Elf64_Verneed`: a library that versions are needed of.
    Supplier { format: u16, count: u16, name: u32, first: u32, next: u32 }
    /// `Elf64_Vernaux`: one of those versions.
    Version { hash: u32, flags: u16, index: u16, name: u32, next: u32 }
    /// `Elf64_Sym`.
    Symbol { name: u32, info: u8, other: u8, section: u16, rest: [u64; 2] }
}

/// A file with its dynamic section. Whatever is malformed gives `None`.
struct Object<'a> {
    elf: Elf<'a>,
    dynamic: Vec<[u64; 2]>,
}

impl<'a> Object<'a> {
    fn open(elf: Elf<'a>) -> Option<Self> {
        let dynamic = elf.segments.iter().find(|it| it.kind == libc::PT_DYNAMIC)?;
        Some(Self { dynamic: elf.list(dynamic.offset, dynamic.size / 16)?, elf })
    }

    /// Where in the file the table with this tag is.
    fn table(&self, tag: u64) -> Option<u64> {
        let [_, address] =
            self.dynamic.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag)?;
        self.elf.segments.iter().filter(|it| it.kind == libc::PT_LOAD).find_map(|segment| {
            let into = address.checked_sub(segment.address).filter(|into| *into < segment.size)?;
            segment.offset.checked_add(into).filter(|at| *at < self.elf.len)
        })
    }

    fn text(&self, name: u32) -> Option<String> {
        let mut bytes = [0; 256];
        self.elf.file.read_at(&mut bytes[..255], self.table(DT_STRTAB)? + u64::from(name)).ok()?;
        Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into())
    }

    /// Records that each say how far on the next one is, with their places.
    fn chain<T: Pod>(&self, at: u64, next: fn(&T) -> u32) -> impl Iterator<Item = (u64, T)> {
        let entry = move |at| Some((at, self.elf.read(at)?));
        let follow = move |(at, record): &(u64, T)| match next(record) {
            0 => None,
            step => entry(at + u64::from(step)),
        };
        std::iter::successors(entry(at), follow).take(LONGEST_LIST)
    }

    /// Only a hash table tells.
    fn symbol_count(&self) -> Option<u64> {
        let Some(table) = self.table(DT_GNU_HASH) else {
            return self.elf.read::<[u32; 2]>(self.table(DT_HASH)?).map(|[_, count]| count.into());
        };
        let [buckets, unhashed, filter, _] = self.elf.read::<[u32; 4]>(table)?.map(u64::from);
        let start = table + 16 + 8 * filter;
        let mut last = u64::from(self.elf.list::<u32>(start, buckets)?.into_iter().max()?);
        if last < unhashed {
            return Some(unhashed);
        }
        // The low bit ends a bucket's chain.
        while self.elf.read::<u32>(start + 4 * (buckets + last - unhashed))? & 1 == 0 {
            last += 1;
        }
        Some(last + 1)
    }

    /// Each symbol that it must have and that the drop-in lacks, and each version that none explains.
    fn lacking(&self) -> Option<Vec<String>> {
        let mut needed = BTreeMap::new();
        for (at, supplier) in self.chain(self.table(DT_VERNEED)?, |it: &Supplier| it.next) {
            let library = self.text(supplier.name)?;
            if IMAGES.iter().any(|(name, _)| *name == library) {
                let first = at + u64::from(supplier.first);
                for (_, version) in self.chain(first, |it: &Version| it.next) {
                    needed.insert(version.index & INDEX, (self.text(version.name)?, version.flags));
                }
            }
        }
        if needed.is_empty() {
            return None;
        }
        let count = self.symbol_count()?;
        let versions = self.elf.list::<u16>(self.table(DT_VERSYM)?, count)?;
        let all = self.elf.list::<Symbol>(self.table(DT_SYMTAB)?, count)?;
        let mut lacking = Vec::new();
        for (index, (node, flags)) in &needed {
            let before = lacking.len();
            let own = all.iter().zip(&versions).filter(|(_, version)| *version & INDEX == *index);
            for (symbol, _) in own.filter(|(symbol, _)| symbol.info >> 4 != STB_WEAK) {
                let name = self.text(symbol.name)?;
                if !EXPORTED.contains(&(node, &name)) {
                    lacking.push(format!("{name}@{node}"));
                }
            }
            let is_known = EXPORTED.iter().any(|(known, _)| known == node);
            if !is_known && flags & VER_FLG_WEAK == 0 && lacking.len() == before {
                lacking.push(node.clone());
            }
        }
        lacking.sort();
        Some(lacking)
    }
}
