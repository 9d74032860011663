//! The list of devices.

use super::files::{DEVICE_CLASS, DEVICE_NODE};
use crate::ffi::allocate;
use crate::lock::Lock;
use crate::prelude::*;
use crate::protocol::verbs::ListDevices;

/// Every device that has been listed. Contexts outlive lists, so these are never freed.
static LISTED: Lock<Vec<&'static Device>> = Lock::new(Vec::new());

#[repr(C)]
pub struct Device {
    c: c::ibv_device,
    /// libmlx5 and libefa look here for the table that would mark the device as theirs.
    provider: [usize; 16],
    index: c_int,
    guid: u64,
    pub name: String,
}

// SAFETY: it never changes, and its pointers are null.
unsafe impl Sync for Device {}

fn text<const N: usize>(text: &str) -> [c_char; N] {
    let mut bytes = text.bytes().take(N - 1);
    std::array::from_fn(|_| bytes.next().unwrap_or(0) as c_char)
}

impl Device {
    fn new(index: c_int, name: String, guid: u64) -> Self {
        let node = format!("{}{index}", DEVICE_NODE.rsplit('/').next().unwrap_or_default());
        let c = c::ibv_device {
            node_type: c::IBV_NODE_CA,
            transport_type: c::IBV_TRANSPORT_IB,
            name: text(&name),
            dev_name: text(&node),
            dev_path: text(&format!("/sys/class/infiniband_verbs/{node}")),
            ibdev_path: text(&format!("{DEVICE_CLASS}{name}")),
            ..Default::default()
        };
        Self { c, provider: [0; 16], index, guid, name }
    }

    fn listed(name: String, guid: u64) -> &'static Self {
        LISTED.with(|listed| {
            listed.iter().copied().find(|device| device.name == name).unwrap_or_else(|| {
                let device = Box::leak(Box::new(Self::new(listed.len() as c_int, name, guid)));
                listed.push(device);
                device
            })
        })
    }

    /// # Safety
    ///
    /// `device` must come from a list.
    pub unsafe fn of(device: *mut c::ibv_device) -> &'static Self {
        // SAFETY: as the caller promises, and devices are never freed.
        unsafe { &*device.cast() }
    }
}

exports! {
    pub unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut *mut c::ibv_device {
        // SAFETY: the count is optional.
        let mut count = unsafe { count.as_mut() };
        let mut tell = |devices| count.iter_mut().for_each(|count| **count = devices as c_int);
        tell(0);
        or_null(|| {
            let devices = ask(&ListDevices {})?;
            let listed = |(name, guid)| ptr::from_ref(Device::listed(name, guid)).cast_mut().cast();
            let devices: Vec<*mut c::ibv_device> = devices.into_iter().map(listed).collect();
            // Some programs give the list to `free` themselves.
            made(allocate(&devices, 1)).inspect(|_| tell(devices.len()))
        })
    }

    pub unsafe extern "C" fn ibv_free_device_list(list: *mut *mut c::ibv_device) {
        // SAFETY: `allocate` gave it.
        unsafe { free(list.cast()) }
    }

    pub unsafe extern "C" fn ibv_get_device_name(device: *mut c::ibv_device) -> *const c_char {
        // SAFETY: the device comes from a list.
        unsafe { Device::of(device) }.c.name.as_ptr()
    }

    pub unsafe extern "C" fn ibv_get_device_guid(device: *mut c::ibv_device) -> u64 {
        // SAFETY: the device comes from a list.
        unsafe { Device::of(device) }.guid.to_be()
    }

    pub unsafe extern "C" fn ibv_get_device_index(device: *mut c::ibv_device) -> c_int {
        // SAFETY: the device comes from a list.
        unsafe { Device::of(device) }.index
    }

    pub extern "C" fn ibv_get_sysfs_path() -> *const c_char {
        CStr::as_ptr(c"/sys")
    }
}
