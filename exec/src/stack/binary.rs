//! An executable or a library: how to unwind its frames, and what its addresses are in the source.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use addr2line::Loader;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use verbsim_sim::Frame;

use crate::os::{self, maps::Area};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// A section's address and bytes.
pub(super) type Section = (u64, Vec<u8>);

pub(super) struct Binary {
    /// Whether it is verbsim's own library.
    pub is_drop_in: bool,
    pub eh_frame: Section,
    pub eh_frame_hdr: Section,
    pub debug_frame: Section,
    path: PathBuf,
    file: File,
    /// Each range of the file that is loaded, with its address.
    segments: Vec<(Range<u64>, u64)>,
    source: Mutex<OnceCell<Source>>,
}

/// What is read only for frames that somebody looks at.
struct Source {
    dwarf: Option<Loader>,
    /// The functions' ends and names, by their starts.
    symbols: BTreeMap<u64, (u64, String)>,
}

impl Binary {
    /// The one that an area shows. A search's runs share it, for as long as its file is the same.
    pub fn of(area: &Area) -> Option<Arc<Self>> {
        type Known = BTreeMap<PathBuf, (Option<[i64; 3]>, Arc<Binary>)>;
        static KNOWN: Mutex<Known> = Mutex::new(BTreeMap::new());
        let is_drop_in = area.name.to_string_lossy().starts_with("/memfd:verbsim-library");
        let version = area.name.metadata().ok().filter(|it| it.is_file() && area.inode != 0);
        let version = version.map(|it| [it.ino() as i64, it.mtime(), it.mtime_nsec()]);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, binary)) = known.get(&area.name).filter(|it| it.0 == version) {
            return Some(Arc::clone(binary));
        }
        let file = match is_drop_in {
            false => version.and_then(|_| File::open(&area.name).ok())?,
            true => {
                let mut file = os::memory_file(c"verbsim-unwind").ok()?;
                file.write_all(verbsim_dropin::IMAGES[0].1).ok().map(|()| file)?
            }
        };
        let binary = Arc::new(Self::read(file, area.name.clone(), is_drop_in)?);
        known.insert(area.name.clone(), (version, Arc::clone(&binary)));
        Some(binary)
    }

    fn read(file: File, path: PathBuf, is_drop_in: bool) -> Option<Self> {
        let cache = ReadCache::new(file.try_clone().ok()?);
        let elf = object::File::parse(&cache).ok()?;
        let section = |name| {
            let section = elf.section_by_name(name)?;
            Some((section.address(), section.uncompressed_data().ok()?.into_owned()))
        };
        let [eh_frame, eh_frame_hdr, debug_frame] = [".eh_frame", ".eh_frame_hdr", ".debug_frame"]
            .map(|it| section(it).unwrap_or_default());
        let segments = elf.segments().map(|segment| {
            let (start, len) = segment.file_range();
            (start..start.saturating_add(len), segment.address())
        });
        let (segments, source) = (segments.collect(), Mutex::default());
        Some(Self { is_drop_in, eh_frame, eh_frame_hdr, debug_frame, path, file, segments, source })
    }

    /// The address that the binary itself gives to this offset in its file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (range, address) = self.segments.iter().find(|(range, _)| range.contains(&offset))?;
        Some(address.wrapping_add(offset - range.start))
    }

    /// The function at an address, after those that were inlined into it there.
    pub fn frames_at(&self, address: u64) -> Vec<Frame> {
        let source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let blank = Frame { binary: Some((name.into(), address)), ..Frame::default() };
        let Source { dwarf, symbols } =
            source.get_or_init(|| self.read_source(!blank.is_the_systems()));
        let (mut frames, here) = (Vec::new(), std::env::current_dir().unwrap_or_default());
        let mut found = dwarf.as_ref().and_then(|dwarf| dwarf.find_frames(address).ok());
        while let Some(frame) = found.as_mut().and_then(|all| all.next().ok()?) {
            let function = frame.function.and_then(|name| Some(name.demangle().ok()?.into()));
            let file = frame.location.as_ref().and_then(|it| it.file).map(|file| {
                let file = PathBuf::from_iter(Path::new(file).components());
                let near = file.strip_prefix(&here).ok().filter(|_| here.parent().is_some());
                near.unwrap_or(&file).to_string_lossy().into()
            });
            let line = frame.location.and_then(|it| it.line);
            frames.push(Frame { function, file, line, ..blank.clone() });
        }
        let mut outermost = frames.pop().unwrap_or(blank);
        outermost.function = outermost.function.or_else(|| {
            let (_, (_, name)) =
                symbols.range(..=address).next_back().filter(|it| address < it.1.0)?;
            Some(addr2line::demangle_auto(name.into(), None).into())
        });
        frames.push(outermost);
        frames
    }

    /// The C library's lines would take longer to read than most runs take.
    fn read_source(&self, has_lines: bool) -> Source {
        let own = PathBuf::from(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        let path = self.find_debug_file(&own).filter(|_| has_lines).unwrap_or(own);
        let symbols = with_elf(&path, |elf| {
            let all = elf.symbols().chain(elf.dynamic_symbols());
            let functions = all.filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
            let entries = functions.filter_map(|it| {
                Some((
                    it.address(),
                    (it.address().saturating_add(it.size()), it.name().ok()?.into()),
                ))
            });
            Some(entries.collect())
        });
        // Debian moves what a package's files have in common to another.
        let shared = with_elf(&path, |elf| {
            by_build_id(elf.gnu_debugaltlink().ok()??.1).or_else(|| {
                Some(PathBuf::from(str::from_utf8(elf.gnu_debugaltlink().ok()??.0).ok()?))
                    .filter(|it| it.is_file())
            })
        });
        Source {
            dwarf: has_lines.then(|| Loader::new_with_sup(&path, shared).ok()).flatten(),
            symbols: symbols.unwrap_or_default(),
        }
    }

    /// The file that its debug information was moved to, if it was.
    fn find_debug_file(&self, own: &Path) -> Option<PathBuf> {
        with_elf(own, |elf| {
            let id = elf.build_id().ok().filter(|_| !elf.has_debug_symbols())?;
            id.and_then(by_build_id).or_else(|| {
                let name = str::from_utf8(elf.gnu_debuglink().ok()??.0).ok()?;
                let places = [name.into(), format!(".debug/{name}")];
                // One from another build would give wrong lines.
                let is_of_build = |path: &PathBuf| {
                    with_elf(path, |it| Some(it.build_id().ok()?? == id?)) == Some(true)
                };
                places
                    .into_iter()
                    .filter_map(|it| Some(self.path.parent()?.join(it)))
                    .find(is_of_build)
            })
        })
    }
}

fn with_elf<T>(
    path: &Path,
    read: impl for<'a> FnOnce(&object::File<'a, &'a ReadCache<File>>) -> Option<T>,
) -> Option<T> {
    read(&object::File::parse(&ReadCache::new(File::open(path).ok()?)).ok()?)
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (folder, name) = hex.split_at_checked(2)?;
    Some(PathBuf::from(format!("{DEBUG_FOLDER}/.build-id/{folder}/{name}.debug")))
        .filter(|it| it.is_file())
}
