//! Reading a folder, whose [order](crate::host::Listings) and inode numbers are the run's own.

use super::prelude::*;

/// Both calls' records have an inode, a position, a length, a name, a zero and a kind.
const OVERHEAD: usize = 8 + 8 + 2 + 1 + 1;

pub(super) fn read(thread: &Thread, [fd, into, room, ..]: Args) -> Outcome {
    let (run, tid, room) = (&thread.run, thread.tid(), room as u32 as usize);
    let is_folder = thread.descriptor(fd).is_ok_and(|file| file.is_dir());
    let Some(start) = procfs::position(tid, fd as c_int).filter(|_| is_folder) else {
        return RESUME;
    };
    let path = format!("/proc/{tid}/fd/{}", fd as c_int);
    // The kernel knows best what to say of one that has gone, or may no longer be opened.
    let Ok((entries, passed)) = run.listings.list(path.as_ref(), start) else { return RESUME };
    let (mut records, mut position) = (Vec::new(), start);
    for entry in &entries[passed..] {
        let (begin, len) = (records.len(), (OVERHEAD + entry.name.len()).next_multiple_of(8));
        match begin + len > room {
            true if begin == 0 => return Err(INVALID),
            true => break,
            false => position = run.listings.position_after(entry),
        }
        records.extend(bytemuck::bytes_of(&[run.inodes.show_listed(entry.file), position]));
        records.extend((len as u16).to_ne_bytes());
        let has_kind_last = thread.number() == SYS_getdents;
        records.extend((!has_kind_last).then_some(entry.kind));
        records.extend(&entry.name);
        records.resize(begin + len - 1, 0);
        records.push(if has_kind_last { entry.kind } else { 0 });
    }
    if position != start {
        thread.memory().write_bytes(into, &records)?;
        // The descriptor keeps it, so `rewinddir`, `seekdir` and copies work as ever.
        let sought = match os::copy_descriptor(&thread.process.group.pidfd, fd as c_int) {
            Ok(copy) => rustix::fs::seek(copy, rustix::fs::SeekFrom::Start(position))? as i64,
            Err(_) => thread.tracee.inject_call(SYS_lseek, fd, &[position, SEEK_SET as u64])?,
        };
        if sought < 0 {
            return Err(Abort::Errno(-sought as c_int));
        }
    }
    Ok(Reply::Value(records.len() as i64))
}
