//! The objects that live on a host's devices, as Linux's resource tracking has them.

use verbsim_verbs::raw::PdHandle;
use verbsim_verbs::{CmAddr, PortSpace, QpAttr, QpType, Qpn};

use super::{Guest, Machine};
use crate::arena::Handle;
use crate::id::{Caller, DeviceId};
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
        let all = self.at(host, |world, host| {
            Some(resources(
                world,
                world.env.topology[host].device_ids().nth(device_index as usize)?,
            ))
        });
        all.flatten().unwrap_or_default()
    }
}

impl Guest {
    /// Sets the id that its [resources](Machine::resources) are listed under.
    pub fn set_pid(&self, pid: u32) {
        self.world().hosts.set_pid(self.0.caller.process, pid);
    }

    /// Lists this context among the [resources](Machine::resources), as one that the program knows of.
    pub fn track_context(&self) {
        self.world().verbs(self.0.caller).track();
    }
}

fn resources(World { env, nic, cm, hosts, .. }: &World, device: DeviceId) -> Vec<Resource> {
    let mut all = Vec::new();
    let mut add = |owner: Caller, number, port, pd: Option<PdHandle>, object| {
        let (pid, pd) = (hosts.process(owner.process).pid, pd.map(Handle::serial));
        all.push(Resource { number, pid, port, pd, object });
    };
    for &(owner, number) in nic.tracked_contexts(device) {
        add(owner, number, None, None, Object::Context);
    }
    for (handle, owner, pd) in nic.pds().on(device) {
        add(owner, handle.serial(), None, None, Object::Pd { users: pd.children });
    }
    for (handle, owner, cq) in nic.cqs().on(device) {
        let object = Object::Cq { entries: cq.capacity, users: cq.users };
        add(owner, handle.serial(), None, None, object);
    }
    for (handle, owner, mr) in nic.keys().regions().on(device) {
        let object = Object::Mr { key: mr.key, len: mr.extent.len };
        add(owner, handle.serial(), None, Some(mr.pd), object);
    }
    for (handle, owner, srq) in nic.srqs().on(device) {
        let qps = nic.qps().iter().filter(|(_, qp)| qp.srq == Some(handle)).map(|(_, qp)| qp.qpn);
        add(owner, handle.serial(), None, Some(srq.pd), Object::Srq { qps: qps.collect() });
    }
    for (_, owner, qp) in nic.qps().on(device) {
        let object = Object::Qp { kind: qp.qp_type, attr: qp.current_attr().into() };
        add(owner, qp.qpn.get(), qp.attr.port, qp.domain.is_none().then_some(qp.pd), object);
    }
    for (handle, id) in cm.ids().iter() {
        let port = id.port.map(|port| &env.topology[port]);
        // One that listens on a wildcard is on all of its host's devices.
        let is_everywhere = id.is_listening() && id.host == env.topology[device].host;
        if port.map_or(is_everywhere, |port| port.device == device) {
            let qp = id.qp(nic).map(|qp| (qp.qpn, qp.transport.qp_type()));
            let (state, space, ends) = (id.state_in_linux(), id.space, [id.local, id.peer]);
            let object = Object::CmId { state, space, qp, ends };
            add(cm.ids().owner(handle), handle.serial(), port.map(|it| it.number), None, object);
        }
    }
    all
}
