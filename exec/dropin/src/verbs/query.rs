//! What a device says of itself, its ports and their tables.

use std::mem::offset_of;

use super::context;
use super::object::write_sized;
use crate::prelude::*;
use crate::protocol::verbs::{
    QueryDevice, QueryExtended, QueryGid, QueryPkey, QueryPort, QueryPortSpeed,
};

/// The queries of one context.
#[derive(Clone, Copy)]
pub struct Queries(u64);

impl Queries {
    /// # Safety
    ///
    /// `context` must be open.
    pub unsafe fn of(context: *mut c::ibv_context) -> Self {
        // SAFETY: as the caller promises.
        Self(unsafe { context::open(context) }.id.context)
    }

    fn device(self) -> Result<c::ibv_device_attr, Errno> {
        ask(&QueryDevice { context: self.0 })
    }

    fn extended(self) -> Result<c::ibv_device_attr_ex, Errno> {
        let orig_attr = self.device()?;
        let (general_caps, [rc, uc, ud, xrc], max_dm_size) =
            ask(&QueryExtended { context: self.0 })?;
        Ok(c::ibv_device_attr_ex {
            orig_attr,
            odp_caps: c::ibv_odp_caps { general_caps, per_transport_caps: [rc, uc, ud] },
            xrc_odp_caps: xrc,
            max_dm_size,
            device_cap_flags_ex: orig_attr.device_cap_flags.into(),
            phys_port_cnt_ex: orig_attr.phys_port_cnt.into(),
            ..Default::default()
        })
    }

    pub fn port(self, port: u8) -> Result<c::ibv_port_attr, Errno> {
        ask(&QueryPort { context: self.0, port })
    }

    fn gid(self, port: u32, index: u32) -> Result<Option<c::ibv_gid_entry>, Errno> {
        ask(&QueryGid { context: self.0, port, index })
    }

    fn pkey(self, port: u8, index: u32) -> Result<u16, Errno> {
        ask(&QueryPkey { context: self.0, port, index }).map(u16::to_be)
    }

    /// The entries of a port's GID table that are not empty.
    pub fn gids(self, port: u8) -> Result<Vec<c::ibv_gid_entry>, Errno> {
        let indices = 0..self.port(port)?.gid_tbl_len as u32;
        indices.filter_map(|index| self.gid(port.into(), index).transpose()).collect()
    }

    fn all_gids(self) -> Result<Vec<c::ibv_gid_entry>, Errno> {
        let tables = (1..=self.device()?.phys_port_cnt).map(|port| self.gids(port));
        Ok(tables.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

pub unsafe extern "C" fn query_port(
    context: *mut c::ibv_context,
    port: u8,
    attr: *mut c::ibv_port_attr,
    size: usize,
) -> c_int {
    // SAFETY: the context is open, and the attributes have that size.
    or_errno(unsafe { Queries::of(context).port(port).map(|it| write_sized(it, attr, size)) })
}

pub unsafe extern "C" fn query_device_ex(
    context: *mut c::ibv_context,
    _input: *const c::ibv_query_device_ex_input,
    attr: *mut c::ibv_device_attr_ex,
    size: usize,
) -> c_int {
    // SAFETY: the context is open, and the attributes have that size.
    or_errno(unsafe { Queries::of(context).extended().map(|it| write_sized(it, attr, size)) })
}

exports! {
    pub unsafe extern "C" fn ibv_query_device(
        context: *mut c::ibv_context,
        attr: *mut c::ibv_device_attr,
    ) -> c_int {
        // SAFETY: the context is open, and there is room for the attributes.
        or_errno(unsafe { Queries::of(context).device().map(|it| attr.write(it)) })
    }

    /// The call of programs built before the attributes had their last member.
    pub unsafe extern "C" fn ibv_query_port(
        context: *mut c::ibv_context,
        port: u8,
        attr: *mut c::ibv_port_attr,
    ) -> c_int {
        // SAFETY: the context is open, and there is room for the older attributes.
        unsafe { query_port(context, port, attr, offset_of!(c::ibv_port_attr, port_cap_flags2)) }
    }

    pub unsafe extern "C" fn ibv_query_port_speed(
        context: *mut c::ibv_context,
        port: u32,
        speed: *mut u64,
    ) -> c_int {
        // SAFETY: the context is open, and there is room for the speed.
        or_errno(unsafe {
            let Queries(context) = Queries::of(context);
            ask(&QueryPortSpeed { context, port }).map(|it| speed.write(it))
        })
    }

    /// An empty entry is all zeros.
    pub unsafe extern "C" fn ibv_query_gid(
        context: *mut c::ibv_context,
        port: u8,
        index: c_int,
        gid: *mut c::ibv_gid,
    ) -> c_int {
        // SAFETY: the context is open.
        let entry = unsafe { Queries::of(context) }.gid(port.into(), index as u32);
        // SAFETY: there is room for a GID.
        or_minus_one(entry.map(|entry| unsafe { gid.write_unaligned(entry.unwrap_or_default().gid) }))
    }

    /// The type is 1 for RoCEv2, and 0 for all else.
    pub unsafe extern "C" fn ibv_query_gid_type(
        context: *mut c::ibv_context,
        port: u8,
        index: u32,
        gid_type: *mut u32,
    ) -> c_int {
        // SAFETY: the context is open.
        let entry = unsafe { Queries::of(context) }.gid(port.into(), index);
        let is_v2 = entry.map(|it| it.is_some_and(|it| it.gid_type == c::IBV_GID_TYPE_ROCE_V2));
        // SAFETY: there is room for the type.
        or_minus_one(is_v2.map(|is_v2| unsafe { gid_type.write(is_v2.into()) }))
    }

    pub unsafe extern "C" fn _ibv_query_gid_ex(
        context: *mut c::ibv_context,
        port: u32,
        index: u32,
        entry: *mut c::ibv_gid_entry,
        flags: u32,
        size: usize,
    ) -> c_int {
        if flags != 0 {
            return refuse("ibv_query_gid_ex", sys::EINVAL, "flags is not 0");
        }
        // SAFETY: the context is open.
        let found = unsafe { Queries::of(context) }.gid(port, index);
        // SAFETY: the entry has that size.
        or_errno(found.and_then(|it| it.ok_or(sys::ENODATA)).map(|it| unsafe { write_sized(it, entry, size) }))
    }

    /// Gives the number of entries, or an errno negated.
    pub unsafe extern "C" fn _ibv_query_gid_table(
        context: *mut c::ibv_context,
        entries: *mut c::ibv_gid_entry,
        most: usize,
        flags: u32,
        size: usize,
    ) -> isize {
        // SAFETY: the context is open.
        match unsafe { Queries::of(context) }.all_gids() {
            Ok(all) if all.len() <= most && flags == 0 => {
                for (index, entry) in all.iter().enumerate() {
                    // SAFETY: there is room for `most` entries of that size.
                    unsafe { write_sized(*entry, entries.byte_add(index * size), size) }
                }
                all.len() as isize
            }
            Ok(_) => -refuse("ibv_query_gid_table", sys::EINVAL, "the table is too small, or flags is not 0") as isize,
            Err(errno) => -errno as isize,
        }
    }

    pub unsafe extern "C" fn ibv_query_pkey(
        context: *mut c::ibv_context,
        port: u8,
        index: c_int,
        pkey: *mut u16,
    ) -> c_int {
        // SAFETY: the context is open, and there is room for the key.
        or_minus_one(unsafe { Queries::of(context).pkey(port, index as u32).map(|it| pkey.write(it)) })
    }

    pub unsafe extern "C" fn ibv_get_pkey_index(
        context: *mut c::ibv_context,
        port: u8,
        pkey: u16,
    ) -> c_int {
        // SAFETY: the context is open.
        let queries = unsafe { Queries::of(context) };
        let missing = || refuse("ibv_get_pkey_index", sys::ENOENT, "the port lacks that P_Key");
        let mut table = (0..).map_while(|index| queries.pkey(port, index).ok());
        table.position(|entry| entry == pkey).map_or_else(|| sys::fail(missing()), |at| at as c_int)
    }
}
