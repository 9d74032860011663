//! The mappings of another process.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::Pid;

/// One mapping, which Linux calls a virtual memory area.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Area {
    pub range: Range<u64>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_shared: bool,
    /// Of its file, with the offset of its start there. Without one, the device is 0.
    pub device: u64,
    pub inode: u64,
    pub offset: u64,
    pub name: PathBuf,
}

impl Area {
    /// The bytes of its file that it shows.
    pub fn offsets(&self) -> Range<u64> {
        self.offset..self.offset + (self.range.end - self.range.start)
    }

    /// The part of it in a range that it overlaps.
    pub fn within(&self, range: &Range<u64>) -> Self {
        let range = self.range.start.max(range.start)..self.range.end.min(range.end);
        Self { offset: self.offset + (range.start - self.range.start), range, ..self.clone() }
    }

    /// Whether `brk` sets its end.
    pub fn is_heap(&self) -> bool {
        self.name.as_os_str() == "[heap]"
    }
}

/// The argument of `PROCMAP_QUERY`.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    query_flags: u64,
    query_addr: u64,
    start: u64,
    end: u64,
    flags: u64,
    page_size: u64,
    offset: u64,
    inode: u64,
    major: u32,
    minor: u32,
    name_size: u32,
    build_id_size: u32,
    name_addr: u64,
    build_id_addr: u64,
}

/// The areas that overlap a range, in order. There are none if the thread has gone.
pub(crate) fn overlapping(tid: Pid, range: &Range<u64>) -> Vec<Area> {
    let Ok(maps) = File::open(format!("/proc/{tid}/maps")) else { return Vec::new() };
    query(&maps, range).unwrap_or_else(|| read(&maps, range))
}

/// Asks for just those areas, which takes Linux 6.11.
fn query(maps: &File, range: &Range<u64>) -> Option<Vec<Area>> {
    const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 17);
    const COVERING_OR_NEXT: u64 = 0x10;
    let (mut areas, mut next, mut name) = (Vec::new(), range.start, [0u8; 4096]);
    while next < range.end {
        let mut it = Query {
            size: size_of::<Query>() as u64,
            query_flags: COVERING_OR_NEXT,
            query_addr: next,
            name_size: name.len() as u32,
            name_addr: name.as_mut_ptr().expose_provenance() as u64,
            ..Query::default()
        };
        // SAFETY: it writes only the query, and the name up to the size that is given.
        match super::check(unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut it) }) {
            Ok(_) if it.start < range.end => next = it.end,
            Err(error) if error.raw_os_error() != Some(libc::ENOENT) => return None,
            _ => break,
        }
        areas.push(Area {
            range: it.start..it.end,
            is_readable: it.flags & 1 != 0,
            is_writable: it.flags & 2 != 0,
            is_executable: it.flags & 4 != 0,
            is_shared: it.flags & 8 != 0,
            device: libc::makedev(it.major, it.minor),
            inode: it.inode,
            offset: it.offset,
            name: OsStr::from_bytes(&name[..it.name_size.saturating_sub(1) as usize]).into(),
        });
    }
    Some(areas)
}

fn read(mut maps: &File, range: &Range<u64>) -> Vec<Area> {
    let mut text = Vec::with_capacity(1 << 16);
    let _ = maps.read_to_end(&mut text);
    let areas = text.split(|byte| *byte == b'\n').filter_map(parse);
    areas.filter(|area| area.range.start < range.end && range.start < area.range.end).collect()
}

/// A line of `maps`.
pub(crate) fn parse(line: &[u8]) -> Option<Area> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let ((start, end), access) = (next()?.split_once('-')?, next()?);
    let (offset, (major, minor)) = (hex(next()?)?, next()?.split_once(':')?);
    Some(Area {
        range: hex(start)?..hex(end)?,
        is_readable: access.contains('r'),
        is_writable: access.contains('w'),
        is_executable: access.contains('x'),
        is_shared: access.contains('s'),
        device: libc::makedev(hex(major)? as u32, hex(minor)? as u32),
        inode: next()?.parse().ok()?,
        offset,
        name: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::super::mapping::Mapping;
    use super::*;

    #[test]
    fn a_query_and_the_text_give_the_same_area() {
        let file = super::super::memory_file(c"two words").unwrap();
        file.set_len(3 * 4096).unwrap();
        let mapping = Mapping::new(&file, 4096, 8192).unwrap();
        let (start, status) = (mapping.start().addr() as u64, rustix::fs::fstat(&file).unwrap());
        let expected = [Area {
            range: start..start + 8192,
            is_readable: true,
            is_writable: true,
            is_executable: false,
            is_shared: true,
            device: status.st_dev,
            inode: status.st_ino,
            offset: 4096,
            name: "/memfd:two words (deleted)".into(),
        }];
        let inside = start + 1..start + 5000;
        assert_eq!(overlapping(std::process::id() as Pid, &inside), expected);
        assert_eq!(read(&File::open("/proc/self/maps").unwrap(), &inside), expected);
    }
}
