//! Completion queues: polling, resizing, overrun and notification.

use super::prelude::*;

const RESIZING: &str = "CQs that can be resized";

/// A pair in which `b` has a completion channel for its receives.
struct Watched<'t> {
    a: End<'t>,
    b: End<'t>,
    channel: ChannelHandle,
    cq: CqHandle,
}

impl<'t> Watched<'t> {
    fn armed(t: &'t Bench, armings: &[Notify]) -> Checked<Self> {
        Self::of_type(t, Rc, armings)
    }

    fn of_type(t: &'t Bench, qp_type: QpType, armings: &[Notify]) -> Checked<Self> {
        let channel = t.b.new_channel()?;
        let cq = t.b.new_cq(16, Some(channel))?.0;
        let (a, b) = (t.a.end(qp_type)?, t.b.end_with(qp_type, |init| init.recv_cq = cq)?);
        connect(&a, &b)?;
        let watched = Self { a, b, channel, cq };
        armings.iter().try_for_each(|notify| watched.arm(*notify))?;
        Ok(watched)
    }

    fn arm(&self, notify: Notify) -> Result<()> {
        self.b.host.device().req_notify_cq(self.cq, notify)
    }

    /// Delivers a request to a new receive, and leaves that receive's completion unpolled.
    fn deliver(&self, request: Request) -> Checked {
        self.b.recv(64)?;
        self.a.run(request, Success).map(drop)
    }

    fn deliver_plain(&self) -> Checked {
        self.deliver(self.a.message(8))
    }

    fn fetch(&self, patience: Duration) -> Result<Option<CqHandle>> {
        self.b.host.until(patience, || self.b.host.device().get_cq_event(self.channel))
    }

    fn fires(&self, t: &Bench, expected: bool) -> Result<()> {
        let event = self.fetch(if expected { AFTERMATH } else { QUIET })?;
        event.map_or(Ok(()), |cq| t.b.device().ack_cq_events(cq, 1))?;
        t.equal("a completion event", event == Some(self.cq), expected);
        Ok(())
    }
}

/// An RC pair in which `a` has a tiny send CQ, and that CQ's size.
fn tiny_cq(t: &Bench) -> Checked<(End<'_>, End<'_>, u32)> {
    let (cq, size) = t.a.new_cq(3, None)?;
    require(size < 32, "a device that grants small completion queues")?;
    let (a, b) = (t.a.end_with(Rc, |init| init.send_cq = cq)?, t.b.end(Rc)?);
    connect(&a, &b)?;
    Ok((a, b, size))
}

/// Completes this many WRITEs, and polls none.
fn complete_writes(a: &End<'_>, b: &End<'_>, count: u32) -> Checked {
    (0..count).try_for_each(|_| b.recv(0))?;
    a.post_list(&vec![write(a.mem.sge(0, 8), b.mem.at(0)).imm(0); count as usize])?;
    (0..count).try_for_each(|_| b.received(Success).map(drop))?;
    b.run(read(b.mem.sge(512, 8), a.mem.at(0)), Success)?;
    Ok(a.host.pause()?)
}

cases!(
    /// A poll takes as many completions as there is room for, oldest first, and none when empty.
    fn polling_in_batches(t: &Bench, (a, b): Rc) {
        complete_writes(&a, &b, 3)?;
        let mut batch = [WorkCompletion::default(); 2];
        for expected in [&[1, 2][..], &[3], &[]] {
            let count = t.a.device().poll_cq(a.init.send_cq, &mut batch)?;
            let ids: Vec<u64> = batch[..count].iter().map(|wc| wc.wr_id).collect();
            t.equal("the ids", &ids[..], expected);
        }
    }

    /// A completion carries all 64 bits of its request's id.
    fn wide_ids(t: &Bench, (a, _b): Rc) {
        let wr_id = 0xFEDC_BA98_7654_3210;
        t.a.post_recvs(a.qp, &[RecvWr { wr_id, sges: &[] }])?;
        a.enter(ERR)?;
        t.equal("wr_id", t.a.poll(a.init.recv_cq, PATIENCE)?.map(|wc| wc.wr_id), Some(wr_id));
    }

    /// Queue pairs may share a completion queue, and each completion names its own.
    fn shared_by_queue_pairs(t: &Bench, (a, b): Rc) {
        let share = |init: &mut QpInitAttr| init.send_cq = a.init.send_cq;
        let (other, peer) = (t.a.end_with(Rc, share)?, t.b.end(Rc)?);
        connect(&other, &peer)?;
        a.reaches(&b)?;
        other.reaches(&peer)?;
    }

    /// A completion queue holds as many entries as its creation reported.
    fn holds_its_size(t: &Bench) {
        let (a, b, size) = tiny_cq(t)?;
        t.at_least("cqe", size, 3);
        complete_writes(&a, &b, size)?;
        t.a.raises(Element::Cq(a.init.send_cq), &[])?;
        a.sent_all(&vec![Success; size as usize])?;
    }

    /// There is no back-pressure: an overrun raises CQ_ERR, then QP_FATAL on each user of the CQ.
    fn overrun(t: &Bench) {
        let (a, b, size) = tiny_cq(t)?;
        let bystander = t.a.end_with(Ud, |init| init.recv_cq = a.init.send_cq)?;
        bystander.start()?;
        complete_writes(&a, &b, size)?;
        b.recv(8)?;
        a.post(a.message(8))?;
        b.received(Success)?;
        t.a.raises(Element::Cq(a.init.send_cq), &[Event::CqError])?;
        a.raises(&[Event::QpFatal])?;
        bystander.raises(&[Event::QpFatal])?;
    }

    /// Resizing keeps a queue's entries, and makes room for more.
    fn resize_keeps_entries(t: &Bench) {
        let (a, b, size) = tiny_cq(t)?;
        complete_writes(&a, &b, size)?;
        t.at_least(
            "cqe",
            supported(RESIZING, t.a.device().resize_cq(a.init.send_cq, size + 8))??,
            size + 8,
        );
        complete_writes(&a, &b, 8)?;
        a.sent_all(&vec![Success; size as usize + 8])?;
    }

    /// Resizing to fewer entries than a queue holds is refused, and loses nothing.
    fn resize_below_contents(t: &Bench, (a, b): Rc) {
        complete_writes(&a, &b, 20)?;
        t.refused(
            "resize_cq",
            supported(RESIZING, t.a.device().resize_cq(a.init.send_cq, 2))?,
            ANY_ERRNO,
        );
        a.sent_all(&[Success; 20])?;
    }

    /// Resizing beyond max_cqe gives EINVAL.
    fn resize_beyond_limit(t: &Bench) {
        let (cq, entries) = (t.a.new_cq(4, None)?.0, t.a.attr.limits.max_cqe + 1);
        t.refused("resize_cq", supported(RESIZING, t.a.device().resize_cq(cq, entries))?, EINVAL);
    }

    /// A queue that is not armed makes no event.
    fn unarmed(t: &Bench) {
        let w = Watched::armed(t, &[])?;
        w.deliver_plain()?;
        w.fires(t, false)?;
    }

    /// Arming is good for one event, and can be repeated.
    fn arming_is_one_shot(t: &Bench) {
        let w = Watched::armed(t, &[])?;
        for _ in 0..2 {
            w.arm(Notify::Any)?;
            for expected in [true, false] {
                w.deliver_plain()?;
                w.b.received(Success)?;
                w.fires(t, expected)?;
            }
        }
    }

    /// Arming ignores the entries that a queue already holds.
    fn arming_waits_for_new_entry(t: &Bench) {
        let w = Watched::armed(t, &[])?;
        w.deliver_plain()?;
        t.b.pause()?;
        w.arm(Notify::Any)?;
        w.fires(t, false)?;
        w.deliver_plain()?;
        w.fires(t, true)?;
    }

    /// An event outlives the polling of its entry, and so may lead to an empty queue.
    fn event_for_empty_queue(t: &Bench) {
        let w = Watched::armed(t, &[Notify::Any])?;
        w.a.reaches(&w.b)?;
        w.fires(t, true)?;
        w.b.is_idle()?;
    }

    /// A channel is ready while it holds an event, and not before or after.
    fn channel_readiness(t: &Bench) {
        let w = Watched::armed(t, &[Notify::Any])?;
        let sources = [WaitSource::Channel(w.channel)];
        let ready = |patience| t.b.device().wait(&sources, Some(t.b.context.now() + patience));
        t.equal("ready before", ready(QUIET)?, None);
        w.deliver_plain()?;
        t.equal("ready with an event", ready(PATIENCE)?, Some(0));
        w.fires(t, true)?;
        t.equal("ready after", ready(QUIET)?, None);
    }

    /// Solicited-only arming passes over plain messages, and fires for a solicited SEND.
    fn solicited_send(t: &Bench) {
        let w = Watched::armed(t, &[Notify::Solicited])?;
        w.deliver_plain()?;
        w.fires(t, false)?;
        w.deliver(w.a.message(8).solicited())?;
        w.fires(t, true)?;
    }

    /// Solicited-only arming fires for a solicited WRITE with immediate of several packets.
    fn solicited_write(t: &Bench) {
        let w = Watched::armed(t, &[Notify::Solicited])?;
        w.deliver(write(w.a.mem.sge(0, 3000), w.b.mem.at(0)).imm(1).solicited())?;
        w.fires(t, true)?;
    }

    /// Solicited-only arming ignores a plain datagram, and fires for a solicited one.
    fn solicited_datagram(t: &Bench) {
        let w = Watched::of_type(t, Ud, &[Notify::Solicited])?;
        w.deliver_plain()?;
        w.b.received(Success)?;
        w.fires(t, false)?;
        w.deliver(w.a.message(8).solicited())?;
        w.fires(t, true)?;
    }

    /// Solicited-only arming fires for an error, a flush included.
    fn solicited_error(t: &Bench) {
        let w = Watched::armed(t, &[Notify::Solicited])?;
        w.b.recv(8)?;
        w.b.enter(ERR)?;
        w.b.received(Flushed)?;
        w.fires(t, true)?;
    }

    /// Arming for everything overrides solicited-only arming.
    fn arming_widens(t: &Bench) {
        let w = Watched::armed(t, &[Notify::Solicited, Notify::Any])?;
        w.deliver_plain()?;
        w.fires(t, true)?;
    }

    /// Solicited-only arming does not narrow a queue that is armed for everything.
    fn arming_never_narrows(t: &Bench) {
        let w = Watched::armed(t, &[Notify::Any, Notify::Solicited])?;
        w.deliver_plain()?;
        w.fires(t, true)?;
    }

    /// Destroying a completion queue blocks until its fetched events are acknowledged.
    fn destroy_awaits_acknowledgement(t: &Bench) {
        let w = Watched::armed(t, &[Notify::Any])?;
        w.deliver_plain()?;
        w.b.destroy()?;
        let cq = present("a completion event", w.fetch(AFTERMATH)?)?;
        t.b.destroy_awaits(Object::Cq(cq), move |device| device.ack_cq_events(cq, 1))?;
    }
);
