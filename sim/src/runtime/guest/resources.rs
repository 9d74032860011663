//! The objects that live on a host's devices, as Linux's resource tracking has them.

use verbsim_verbs::raw::{PdHandle, SrqHandle};
use verbsim_verbs::{CmAddr, PortSpace, QpAttr, QpType, Qpn};

use super::{Guest, Machine};
use crate::arena::Handle;
use crate::host::{Caller, DeviceId};
use crate::world::World;

/// An object on a device.
#[derive(Debug, Clone)]
pub struct Resource {
    /// Tells it from the others of its kind. A queue pair's is its QPN.
    pub number: u32,
    /// Its owner's, unless that is no unmodified program.
    pub pid: Option<u32>,
    /// The port that it is bound to.
    pub port: Option<u8>,
    /// The number of its protection domain.
    pub pd: Option<u32>,
    /// What it is.
    pub object: Object,
}

/// What each kind of [`Resource`] has. `users` counts the objects that depend on one.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum Object {
    Context,
    Pd {
        users: u32,
    },
    Cq {
        entries: u32,
        users: u32,
    },
    Mr {
        key: u32,
        len: u64,
    },
    Srq {
        qps: Vec<Qpn>,
    },
    Qp {
        kind: QpType,
        attr: Box<QpAttr>,
    },
    /// Its `state` is one of Linux's `enum rdma_cm_state`.
    CmId {
        state: u8,
        space: PortSpace,
        qp: Option<(Qpn, QpType)>,
        ends: [Option<CmAddr>; 2],
    },
}

impl Machine {
    /// The objects on a host's device, which is named by its place there.
    pub fn resources(&self, host: &str, device_index: u32) -> Vec<Resource> {
        let world = self.0.runtime().world();
        let mut devices =
            world.core.host_named(host).map_or(0..0, |it| world.core.hosts[it].devices.clone());
        devices
            .nth(device_index as usize)
            .map(|id| world.resources(DeviceId(id)))
            .unwrap_or_default()
    }
}

impl Guest {
    /// Sets the id that its [resources](Machine::resources) are listed under.
    pub fn set_pid(&self, pid: u32) {
        self.0.shared.runtime().world().core.processes[self.0.caller.process].pid = Some(pid);
    }

    /// Lists this context among the [resources](Machine::resources), as one that the program knows of.
    pub fn track_context(&self) {
        let core = &mut self.0.shared.runtime().world().core;
        let contexts = &mut core.devices[self.0.caller.device].contexts;
        contexts.unclosed.retain(|(owner, _)| core.processes[owner.process].ended.is_none());
        contexts.unclosed.push((self.0.caller, contexts.opened));
        contexts.opened = contexts.opened.wrapping_add(1);
    }
}

impl World {
    fn resources(&self, device: DeviceId) -> Vec<Resource> {
        let (core, mut all) = (&self.core, Vec::new());
        let mut add = |owner: Caller, number, port, pd: Option<PdHandle>, object| {
            let (process, pd) = (&core.processes[owner.process], pd.map(Handle::serial));
            if process.ended.is_none() {
                all.push(Resource { number, pid: process.pid, port, pd, object });
            }
        };
        for (owner, number) in &core.devices[device].contexts.unclosed {
            add(*owner, *number, None, None, Object::Context);
        }
        for (handle, owner, pd) in core.pds.on(device) {
            add(owner, handle.serial(), None, None, Object::Pd { users: pd.children });
        }
        for (handle, owner, cq) in core.cqs.on(device) {
            let object = Object::Cq { entries: cq.capacity, users: cq.users };
            add(owner, handle.serial(), None, None, object);
        }
        for (handle, owner, mr) in core.keys.regions.on(device) {
            let object = Object::Mr { key: mr.key, len: mr.extent.len };
            add(owner, handle.serial(), None, Some(mr.pd), object);
        }
        for (handle, owner, srq) in core.srqs.on(device) {
            add(
                owner,
                handle.serial(),
                None,
                Some(srq.pd),
                Object::Srq { qps: self.users_of(handle) },
            );
        }
        for (_, owner, qp) in self.qps.on(device) {
            let object =
                Object::Qp { kind: qp.transport.qp_type(), attr: qp.current_attr().into() };
            add(owner, qp.qpn.get(), qp.attr.port, Some(qp.pd), object);
        }
        for (handle, port, object) in self.cm_ids_on(device) {
            add(self.cm.ids.owner(handle), handle.serial(), port, None, object);
        }
        all
    }

    fn users_of(&self, srq: SrqHandle) -> Vec<Qpn> {
        self.qps.iter().filter(|(_, qp)| qp.srq == Some(srq)).map(|(_, qp)| qp.qpn).collect()
    }
}
