//! The buffers that `riomap` opens to a peer. Each end writes a table of its own into the other.

use std::collections::BTreeSet;

use super::linux::ENOMEM;
use super::queues::Region;
use crate::prelude::*;
use crate::protocol::{Put, Reader};

/// A row of such a table: the offset that the buffer answers to, and its address, length and key.
type Row = (u64, u64, u64, u64);
pub const ROW_LEN: usize = size_of::<Row>();

#[derive(Default)]
pub struct Maps {
    /// One place for each row of the table in the peer.
    open: Vec<Option<(u64, Region)>>,
    /// Those that were mapped without `PROT_WRITE`.
    private: Vec<Region>,
    /// The rows that the peer has yet to be sent.
    changed: BTreeSet<usize>,
}

impl Maps {
    pub fn set_rows(&mut self, rows: u32) {
        self.open.resize_with(rows as usize, || None);
    }

    /// With an offset, the peer may write to it.
    pub fn add(&mut self, region: Region, offset: Option<u64>) -> Result<(), Errno> {
        let Some(offset) = offset else {
            self.private.push(region);
            return Ok(());
        };
        let row = self.open.iter().position(Option::is_none).ok_or(ENOMEM)?;
        self.open[row] = Some((offset, region));
        self.changed.insert(row);
        Ok(())
    }

    pub fn remove(&mut self, at: *mut c_void, len: usize) -> Result<(), Errno> {
        let is_it = |region: &Region| (region.get().addr, region.get().length) == (at, len);
        match self.open.iter().position(|row| row.as_ref().is_some_and(|it| is_it(&it.1))) {
            Some(row) => {
                self.open[row] = None;
                self.changed.insert(row);
            }
            None => {
                drop(self.private.remove(self.private.iter().position(is_it).ok_or(sys::EINVAL)?))
            }
        }
        Ok(())
    }

    /// A row that has changed: where in the table it starts, and its bytes.
    pub fn take_change(&mut self) -> Option<(u64, Vec<u8>)> {
        let (index, mut bytes) = (self.changed.pop_first()?, Vec::new());
        let row: Row = self.open[index].as_ref().map_or_else(Row::default, |(offset, region)| {
            let c::ibv_mr { addr, length, rkey, .. } = *region.get();
            (*offset, addr.addr() as u64, length as u64, rkey.into())
        });
        row.put(&mut bytes);
        Some(((index * ROW_LEN) as u64, bytes))
    }
}

/// Where an offset leads by the peer's table, and how many bytes follow there.
pub fn look_up(table: &[u8], offset: u64) -> Option<(c::ibv_wr_rdma, u64)> {
    let mut rows = Reader(table);
    std::iter::from_fn(|| rows.get::<Row>()).find_map(|(first, addr, len, rkey)| {
        let within = offset.checked_sub(first).filter(|within| *within < len)?;
        Some((c::ibv_wr_rdma { remote_addr: addr + within, rkey: rkey as u32 }, len - within))
    })
}
