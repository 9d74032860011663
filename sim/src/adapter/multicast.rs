//! Attaching queue pairs to multicast groups.

use verbsim_verbs::raw::QpHandle;
use verbsim_verbs::{Gid, Lid, LinkLayer, Result};

use crate::host::Caller;
use crate::wire::Transport;
use crate::world::World;

impl World {
    pub fn attach_mcast(
        &mut self,
        caller: Caller,
        handle: QpHandle,
        group: Gid,
        lid: Lid,
    ) -> Result<()> {
        let call = "attach_mcast";
        self.core.check_present(caller.device, call)?;
        let qp = self.qps.check(caller, handle, call)?;
        ensure!(
            qp.transport == Transport::Ud,
            EINVAL,
            "{call} on QP {}: only UD has multicast",
            qp.qpn
        );
        ensure!(group.is_multicast(), EINVAL, "{call}: {group} is not a multicast GID");
        let routable = lid.is_multicast() || self.core.link_layer() == LinkLayer::Roce;
        ensure!(routable, EINVAL, "{call}: LID {:#x} is not from 0xc000 to 0xfffe", lid.0);
        if qp.groups.contains(&(group, lid)) {
            return Ok(());
        }
        let device = &mut self.core.devices[caller.device];
        let (groups, each) =
            (device.config.limits.max_mcast_grp, device.config.limits.max_mcast_qp_attach);
        let attached = device.attached.get(&group).map_or(&[][..], Vec::as_slice);
        if !attached.contains(&handle) {
            let room = !attached.is_empty() || device.attached.len() < groups as usize;
            ensure!(room, ENOMEM, "{call}: the device's max_mcast_grp of {groups} is used up");
            let room = attached.len() < each as usize;
            ensure!(room, ENOMEM, "{call}: the device's max_mcast_qp_attach of {each} is used up");
            device.attached.entry(group).or_default().push(handle);
        }
        qp.groups.push((group, lid));
        self.core.note_attach(caller, group, qp.port);
        Ok(())
    }

    pub fn detach_mcast(
        &mut self,
        caller: Caller,
        handle: QpHandle,
        group: Gid,
        lid: Lid,
    ) -> Result<()> {
        let qp = self.qps.check(caller, handle, "detach_mcast")?;
        let attached = qp.groups.contains(&(group, lid));
        ensure!(attached, EINVAL, "detach_mcast: QP {} is not attached to {group}", qp.qpn);
        self.detach_where(handle, |attachment| attachment == (group, lid));
        Ok(())
    }

    pub(super) fn detach_all(&mut self, handle: QpHandle) {
        self.detach_where(handle, |_| true);
    }

    fn detach_where(&mut self, handle: QpHandle, pick: impl Fn((Gid, Lid)) -> bool) {
        let qp = &mut self.qps[handle];
        let attached = &mut self.core.devices[qp.owner.device].attached;
        let removed: Vec<_> = qp.groups.extract_if(.., |attachment| pick(*attachment)).collect();
        // It may be attached to one GID under two LIDs, after the subnet manager changed it.
        for (group, _) in
            removed.iter().filter(|(gone, _)| qp.groups.iter().all(|(gid, _)| gid != gone))
        {
            if let Some(qps) = attached.get_mut(group) {
                qps.retain(|other| *other != handle);
                if qps.is_empty() {
                    attached.remove(group);
                    self.core.checker.note_left(*group, qp.port);
                }
            }
        }
    }
}
