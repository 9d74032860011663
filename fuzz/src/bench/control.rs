//! Making, changing and destroying objects.

use std::net::IpAddr;

use verbsim_verbs::{AhAttr, Errno, Gid, GlobalRoute, Lid, LinkLayer, MwType, Notify, PortSpace};

use super::objects::{Id, Kind};
use super::{Bench, Side};
use crate::input::Input;

pub const GROUPS: [[u8; 4]; 2] = [[239, 1, 1, 1], [239, 1, 1, 2]];

impl Bench {
    pub fn create(&mut self, side: Side, input: &mut Input<'_>) {
        self.create_one(side, input.pick(&Kind::CHILDREN_FIRST), input);
    }

    pub(super) fn create_one(
        &mut self,
        side: Side,
        kind: Kind,
        input: &mut Input<'_>,
    ) -> Option<Id> {
        let (host, objects) = (self.host(side), &self.objects);
        let device = host.raw();
        let parent = match kind {
            Kind::Pd | Kind::Channel | Kind::CmChannel => None,
            Kind::Qp => return self.create_qp(side, None, None, input),
            Kind::Cq => objects.pick(side, Kind::Channel, input).filter(|_| !input.flag()),
            Kind::CmId => objects.pick(side, Kind::CmChannel, input),
            _ => objects.pick(side, Kind::Pd, input),
        };
        let mut window_key = None;
        let number = match kind {
            Kind::Pd => device.alloc_pd().map(|pd| pd.0),
            Kind::Channel => device.create_channel().map(|channel| channel.0),
            Kind::CmChannel => device.cm_create_channel().map(|channel| channel.0),
            Kind::Cq => {
                let channel = parent.map(|channel| objects.handle(channel));
                device.create_cq(input.number(&[64, 1, 2, 4, 0]), channel).map(|(cq, _)| cq.0)
            }
            Kind::CmId => {
                use PortSpace::{Ib, Ipoib, Tcp, Udp};
                let space = input.pick(&[Tcp, Udp, Ib, Ipoib]);
                device.cm_create_id(objects.handle(parent?), space).map(|id| id.0)
            }
            Kind::Mw => {
                let mw_type = input.pick(&[MwType::Type2, MwType::Type1]);
                let made = device.alloc_mw(objects.handle(parent?), mw_type);
                window_key = made.as_ref().ok().map(|(_, rkey)| *rkey);
                made.map(|(mw, _)| mw.0)
            }
            Kind::Ah => {
                device.create_ah(objects.handle(parent?), &self.path(side, input)).map(|ah| ah.0)
            }
            Kind::Srq => {
                let (depth, sges) = (input.number(&[8, 1, 2, 0]), input.number(&[3, 1, 0]));
                device.create_srq(objects.handle(parent?), depth, sges).map(|(srq, _)| srq.0)
            }
            Kind::Mr | Kind::Qp => return self.reg_mr(side, parent?, input),
        };
        let number = objects.check_call(side, parent.as_slice(), number)?;
        let id = self.objects.add(side, kind, number, parent.as_slice());
        self.window_keys.extend(window_key.map(|rkey| (id, rkey)));
        Some(id)
    }

    /// A path to the other side or, at times, to this one, a group or nowhere.
    pub(super) fn path(&self, side: Side, input: &mut Input<'_>) -> AhAttr {
        let choice = input.below(16);
        let to = self.host(if choice == 13 { side } else { side.peer() }).0;
        let port = to.query_port(1).unwrap();
        let (mut dgid, mut dlid) = (to.gid().unwrap_or_default(), port.lid);
        let mut sgid_index = self.host(side).0.gid_index();
        match choice {
            14 => (dgid, dlid) = self.group(input),
            15 => (dlid, sgid_index) = (Lid(input.u32() as u16), input.byte()),
            _ => {}
        }
        let global = port.link_layer == LinkLayer::Roce || choice > 10;
        AhAttr { port: 1, dlid, sl: 0, grh: global.then(|| GlobalRoute::new(dgid, sgid_index)) }
    }

    fn group(&self, input: &mut Input<'_>) -> (Gid, Lid) {
        let all = self.groups();
        input.pick(&all)
    }

    fn groups(&self) -> [(Gid, Lid); 2] {
        // The second is the MGID that the CM gives the same group on InfiniBand.
        let native = Gid::new(0xFF12_401B_FFFF_0000, 0x0F01_0101);
        [(IpAddr::from(GROUPS[0]).into(), Lid(0)), (native, Lid(0xC000))]
    }

    pub(super) fn detach_all(&self, id: Id) {
        if self.objects[id].kind == Kind::Qp {
            let host = self.host(self.objects[id].side);
            for (gid, lid) in self.groups().iter().chain(&self.qps[&id].joined) {
                let _ = host.raw().detach_mcast(self.objects.handle(id), *gid, *lid);
            }
        }
    }

    /// The calls that change an object, other than `modify_qp`.
    pub fn adjust(&mut self, side: Side, input: &mut Input<'_>) {
        let choice = input.below(6);
        let kinds = [Kind::Cq, Kind::Cq, Kind::Srq, Kind::Qp, Kind::Qp];
        let Some(id) = kinds.get(choice).and_then(|kind| self.objects.pick(side, *kind, input))
        else {
            self.rereg_mr(side, input);
            return;
        };
        let (host, objects) = (self.host(side), &self.objects);
        let (device, (gid, lid)) = (host.raw(), self.group(input));
        let mut size = || input.flag().then(|| input.number(&[2, 1, 0, 4, 64]));
        let result = match choice {
            0 => {
                let notify = input.pick(&[Notify::Any, Notify::Solicited]);
                device.req_notify_cq(objects.handle(id), notify)
            }
            1 => device.resize_cq(objects.handle(id), size().unwrap_or(8)).map(drop),
            2 => device.modify_srq(objects.handle(id), size(), size()),
            3 => device.attach_mcast(objects.handle(id), gid, lid),
            _ => device.detach_mcast(objects.handle(id), gid, lid),
        };
        objects.check_call(side, &[id], result);
    }

    pub fn destroy(&mut self, side: Side, input: &mut Input<'_>) {
        if let Some(id) = self.objects.pick(side, input.pick(&Kind::CHILDREN_FIRST), input) {
            self.destroy_one(side, id);
        }
    }

    pub(super) fn destroy_one(&mut self, side: Side, id: Id) {
        let (host, objects) = (self.host(side), &self.objects);
        let (device, object) = (host.raw(), &objects[id]);
        let result = match object.kind {
            Kind::Qp => device.destroy_qp(objects.handle(id)),
            Kind::CmId => device.cm_destroy_id(objects.handle(id)),
            Kind::CmChannel => device.cm_destroy_channel(objects.handle(id)),
            Kind::Mw => device.dealloc_mw(objects.handle(id)),
            Kind::Mr => device.dereg_mr(objects.handle(id)),
            Kind::Ah => device.destroy_ah(objects.handle(id)),
            Kind::Srq => device.destroy_srq(objects.handle(id)),
            Kind::Cq => device.destroy_cq(objects.handle(id)),
            Kind::Channel => device.destroy_channel(objects.handle(id)),
            Kind::Pd => device.dealloc_pd(objects.handle(id)),
        };
        // The model does not follow attachments to groups, or bound windows.
        let may_be_held = matches!(object.kind, Kind::Qp | Kind::Mr);
        let errno = result.as_ref().err().map(|error| error.errno());
        let right = match (objects.is_usable(side, id), objects.is_in_use(id)) {
            (false, _) => errno == Some(Errno::EINVAL),
            (true, true) => errno == Some(Errno::EBUSY),
            (true, false) => errno.is_none() || may_be_held && errno == Some(Errno::EBUSY),
        };
        assert!(right, "{side:?} destroyed {object:?}, and got {result:?}");
        if result.is_ok() {
            self.objects[id].live = false;
            self.memory.forget(id);
            self.ledger.discard(id);
        }
    }
}
