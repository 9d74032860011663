//! Making, changing and destroying a context's objects.

use verbsim_abi as c;
use verbsim_dropin::protocol::verbs::*;
use verbsim_sim::guest::verbs::{
    DmHandle, QpExtras, Watched, XrcQueue, XrcdHandle, XrcdName, srq_number,
};
use verbsim_sim::guest::{Hold, Span};
use verbsim_verbs::raw::*;
use verbsim_verbs::{Gid, Lid, MwType, QpType, Qpn, Result};

use super::convert::{self, caps, caps_to_c, known, qp_attr_to_c, srq_attr_to_c};
use super::post::decode;
use super::{Verbs, invalid};

handlers! { |verbs|
    AllocPd { context } => Ok(verbs.context(context)?.device().alloc_pd()?.0),
    DeallocPd { pd } => verbs.on(pd, PdHandle, |device, pd| device.dealloc_pd(pd)),
    RegMr { pd, addr, length, iova, access, source } => {
        let hold = match source {
            Origin::Process => Hold::Pinned,
            Origin::DmaBuf(fd) => Hold::DmaBuf(fd),
            Origin::Device(dm) => verbs.context(pd.context)?.hold_dm(DmHandle(dm))?,
        };
        let memory = verbs.process.offer(Span { addr, len: length }, hold);
        let access = convert::access(access);
        verbs.context(pd.context)?.reg_mr(PdHandle(pd.handle), memory, iova, access).map(|it| registered(verbs, it))
    },
    ReregMr { mr, memory, pd, access } => {
        let memory = memory.map(|(addr, len)| verbs.process.offer(Span { addr, len }, Hold::Pinned));
        let (pd, access) = (pd.map(PdHandle), access.map(convert::access));
        verbs.context_of(mr.context, MrHandle(mr.handle))?.rereg_mr(MrHandle(mr.handle), memory, pd, access).map(|it| registered(verbs, it))
    },
    DeregMr { mr } => verbs.on(mr, MrHandle, |device, mr| device.dereg_mr(mr)),
    AdviseMr { pd, advice, flags, sges } => {
        if advice > c::IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || flags > c::IBV_ADVISE_MR_FLAG_FLUSH {
            return Err(invalid(format!("advise_mr: advice {advice} or flags {flags:#x} do not exist")));
        }
        let (writes, mut list) = (advice == c::IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, Vec::new());
        let waits = flags != 0 && advice != c::IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT;
        verbs.context(pd.context)?.prefetch(PdHandle(pd.handle), decode(sges, &mut list), writes, waits)
    },
    AllocDm { context, length } => Ok(verbs.context(context)?.alloc_dm(length)?.0),
    FreeDm { dm } => verbs.context(dm.context)?.free_dm(DmHandle(dm.handle)),
    AllocMw { pd, mw_type } => {
        let mw_type = known("the window type", mw_type, MwType::from_raw)?;
        let (mw, rkey) = verbs.on_own(pd, PdHandle, |device, pd| device.alloc_mw(pd, mw_type))?;
        Ok((mw.0, rkey.0, verbs.context(pd.context)?.abilities().bind_updates_rkey))
    },
    DeallocMw { mw } => verbs.on(mw, MwHandle, |device, mw| device.dealloc_mw(mw)),
    CreateAh { pd, attr } => {
        Ok(verbs.on_own(pd, PdHandle, |device, pd| device.create_ah(pd, &convert::ah_attr(&attr)))?.0)
    },
    DestroyAh { ah } => verbs.on(ah, AhHandle, |device, ah| device.destroy_ah(ah)),

    CreateChannel { context } => Ok(verbs.context(context)?.device().create_channel()?.0),
    DestroyChannel { channel } => {
        verbs.on(channel, ChannelHandle, |device, channel| device.destroy_channel(channel))
    },
    CreateCq { context, entries, channel, vector, is_extended } => {
        if vector >= COMP_VECTORS {
            return Err(invalid(format!("create_cq: there is no completion vector {vector}")));
        }
        let context = verbs.context_of(context, ChannelHandle(channel.unwrap_or(0)))?;
        let channel = channel.map(ChannelHandle);
        let (cq, size) = match is_extended {
            true => context.create_cq_ex(entries, channel)?,
            false => context.device().create_cq(entries, channel)?,
        };
        verbs.mirror().add(verbs.process, Watched::Cq(cq));
        Ok((cq.0, size))
    },
    ResizeCq { cq, entries } => verbs.on(cq, CqHandle, |device, cq| device.resize_cq(cq, entries)),
    DestroyCq { cq } => verbs.on(cq, CqHandle, |device, cq| {
        device.destroy_cq(cq).map(|()| verbs.mirror().remove(Watched::Cq(cq)))
    }),
    GetCqEvent { channel } => {
        let event = verbs.on_own(channel, ChannelHandle, |device, it| device.get_cq_event(it))?;
        Ok(event.map(|cq| cq.0))
    },

    CreateQp {
        pd, qp_type, send_cq, recv_cq, srq, cap, signal_all, block_self_multicast, cm_id,
        send_ops_flags, xrcd
    } => {
        let qp_type = known("the QP type", qp_type, QpType::from_raw)?;
        let mut init = QpInitAttr::new(qp_type, CqHandle(send_cq), CqHandle(recv_cq));
        (init.srq, init.caps, init.cm_id) = (srq.map(SrqHandle), caps(&cap), cm_id.map(CmIdHandle));
        (init.signal_all, init.block_self_multicast) = (signal_all, block_self_multicast);
        let extras = QpExtras { operations: send_ops_flags, xrcd: xrcd.map(XrcdHandle) };
        let context = verbs.context_of(pd.context, init.send_cq)?;
        let qp = context.create_qp(PdHandle(pd.handle), &init, extras)?;
        if qp_type != QpType::XrcRecv {
            verbs.mirror().add(verbs.process, Watched::Qp(qp.handle));
        }
        Ok((qp.handle.0, qp.qpn.get(), caps_to_c(&qp.caps), context.abilities().has_atomics))
    },
    OpenQp { xrcd, qpn } => {
        Ok(verbs.context(xrcd.context)?.open_qp(XrcdHandle(xrcd.handle), Qpn::new(qpn))?.handle.0)
    },
    OpenXrcd { context, file, may_create, must_create } => {
        Ok(verbs.context(context)?.open_xrcd(XrcdName { file, may_create, must_create })?.0)
    },
    CloseXrcd { xrcd } => verbs.context(xrcd.context)?.close_xrcd(XrcdHandle(xrcd.handle)),
    ModifyQp { qp, attr, mask } => {
        let attr = convert::qp_attr(&attr, mask)?;
        verbs.on(qp, QpHandle, |device, qp| device.modify_qp(qp, &attr))
    },
    QueryQp { qp } => {
        let mut attr = verbs.on(qp, QpHandle, |device, qp| device.query_qp(qp))?;
        attr.cur_state = attr.state;
        Ok(qp_attr_to_c(&attr))
    },
    DestroyQp { qp } => verbs.on(qp, QpHandle, |device, qp| {
        device.destroy_qp(qp).map(|()| verbs.mirror().remove(Watched::Qp(qp)))
    }),
    AttachMcast { qp, gid, lid } => {
        verbs.on(qp, QpHandle, |device, qp| device.attach_mcast(qp, Gid(gid), Lid(lid)))
    },
    DetachMcast { qp, gid, lid } => {
        verbs.on(qp, QpHandle, |device, qp| device.detach_mcast(qp, Gid(gid), Lid(lid)))
    },

    CreateSrq { pd, max_wr, max_sge, xrc } => {
        let xrc = xrc.map(|(xrcd, cq)| XrcQueue { xrcd: XrcdHandle(xrcd), cq: CqHandle(cq) });
        let context = verbs.context(pd.context)?;
        let (srq, attr) = context.create_srq(PdHandle(pd.handle), max_wr, max_sge, xrc)?;
        verbs.mirror().add(verbs.process, Watched::Srq(srq));
        Ok((srq.0, srq_attr_to_c(attr), srq_number(srq)))
    },
    ModifySrq { srq, max_wr, limit } => {
        verbs.on(srq, SrqHandle, |device, srq| device.modify_srq(srq, max_wr, limit))
    },
    QuerySrq { srq } => verbs.on(srq, SrqHandle, |device, srq| device.query_srq(srq)).map(srq_attr_to_c),
    DestroySrq { srq } => verbs.on(srq, SrqHandle, |device, srq| {
        device.destroy_srq(srq).map(|()| verbs.mirror().remove(Watched::Srq(srq)))
    }),
}

fn registered(verbs: Verbs<'_>, MrInfo { handle, lkey, rkey, iova }: MrInfo) -> Registered {
    Registered {
        handle: handle.0,
        lkey: lkey.0,
        rkey: rkey.0,
        iova,
        wants_digests: verbs.process.wants_digests(),
    }
}
