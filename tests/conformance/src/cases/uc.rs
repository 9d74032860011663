//! UC: SEND and WRITE without acknowledgements.

use super::prelude::*;

/// Checks that a request succeeds at its sender, changes nothing, and does not harm the next.
fn is_dropped(a: &End<'_>, b: &End<'_>, request: Request) -> Checked {
    a.run(request, Success)?;
    b.is_idle()?;
    b.must_be_in(Rts)?;
    b.noticed_nothing()?;
    a.reaches(b).map(drop)
}

cases!(
    /// A SEND of several packets arrives whole, with its immediate data.
    fn send_arrives(t: &Bench, (a, b): Uc) {
        b.recv(4096)?;
        a.run(a.message(3001).imm(5), Success)?;
        let wc = b.received(Success)?;
        t.equal("the length and immediate", (wc.byte_len, wc.imm()), (3001, Some(5)));
        b.mem.holds_only(0, a.mem.original(0, 3001));
    }

    /// A WRITE lands, and with immediate data it consumes a receive.
    fn write_lands(t: &Bench, (a, b): Uc) {
        b.recv_into(&[])?;
        a.run(write(a.mem.sge(0, 3000), b.mem.at(0)), Success)?;
        a.run(write(a.mem.sge(3000, 3000), b.mem.at(3000)).imm(5), Success)?;
        t.equal("the opcode", b.received(Success)?.opcode, WcOpcode::RecvWriteWithImm);
        b.mem.holds_only(0, a.mem.original(0, 6000));
    }

    /// A send succeeds on transmission, even when its peer does not exist.
    fn absent_peer(t: &Bench, (a, b): Uc) {
        b.destroy()?;
        a.run(a.message(3000), Success)?;
        a.noticed_nothing()?;
    }

    /// A message that finds no receive is dropped silently.
    fn no_receive(t: &Bench, (a, b): Uc) {
        is_dropped(&a, &b, a.message(3000))?;
    }

    /// A WRITE with immediate that finds no receive loses its last packet, and the next message
    /// is not harmed.
    fn write_without_receive(t: &Bench, (a, b): Uc) {
        a.run(write(a.mem.sge(0, 1025), b.mem.at(0)).imm(1), Success)?;
        a.run(write(a.mem.sge(1024, 8), b.mem.at(1024)), Success)?;
        let landed = || Ok((b.mem.read(1024, 8) == a.mem.original(1024, 8)).then_some(()));
        t.equal("the next message lands", t.b.until(AFTERMATH, landed)?.is_some(), true);
        b.mem.holds(0, a.mem.original(0, 1024));
    }

    /// A WRITE with a bad rkey is dropped silently.
    fn bad_rkey_is_dropped(t: &Bench, (a, b): Uc) {
        is_dropped(&a, &b, write(a.mem.sge(0, 3000), bad_rkey(b.mem.at(0))))?;
    }

    /// A WRITE that qp_access_flags forbids is dropped silently.
    fn forbidden_write(t: &Bench) {
        let (a, b) = t.pair_with(Uc, attr(), attr().access(Access::empty()))?;
        is_dropped(&a, &b, write(a.mem.sge(0, 8), b.mem.at(0)))?;
    }

    /// A message longer than its receive is dropped silently, and the receive is kept.
    fn short_receive(t: &Bench, (a, b): Uc) {
        b.recv(64)?;
        is_dropped(&a, &b, a.message(65))?;
    }

    /// A receive with a bad lkey gives LOC_PROT_ERR and ERR, and the sender sees SUCCESS.
    fn bad_receive(t: &Bench, (a, b): Uc) {
        b.recv_into(&[bad_lkey(b.mem.sge(0, 64))])?;
        a.run(a.message(8), Success)?;
        b.received(LocalProtectionError)?;
        b.is_in(ERR)?;
        a.noticed_nothing()?;
    }

    /// A bad lkey gives LOC_PROT_ERR and SQE, and nothing is sent.
    fn bad_source(t: &Bench, (a, b): Uc) {
        b.recv(64)?;
        a.run(send(bad_lkey(a.mem.sge(0, 8))), LocalProtectionError)?;
        a.is_in(Sqe)?;
        b.noticed_nothing()?;
    }

    /// A READ or an atomic gives LOC_QP_OP_ERR and SQE.
    fn unsupported_opcodes(t: &Bench) {
        for request in [read, |local, remote| fetch_add(local, remote, 1)] {
            let (a, b) = t.pair(Uc)?;
            a.run(request(a.mem.sge(0, 8), b.mem.at(0)), LocalQpOperationError)?;
            a.is_in(Sqe)?;
            b.noticed_nothing()?;
        }
    }

    /// The first packet of a message is accepted at any PSN.
    fn any_psn_starts_message(t: &Bench) {
        for psn in [5, 5000] {
            let (a, b) = t.pair_with(Uc, attr().sq_psn(Psn::new(psn)), attr())?;
            a.reaches(&b)?;
        }
    }

    /// A gap abandons a SEND. The next reuses its receive, where the bytes already written remain.
    #[needs(Needs::Fault(|| lose("uc_send_middle")))]
    fn gap_abandons_send(t: &Bench, (a, b): Uc) {
        b.recv(4096)?;
        a.post_list(&[a.message(3000), send(a.mem.sge(4096, 100))])?;
        t.equal("byte_len", b.received(Success)?.byte_len, 100);
        b.mem.holds_only(0, &[a.mem.original(4096, 100), a.mem.original(100, 924)].concat());
    }

    /// A gap abandons a WRITE: what came before it stays, and what follows is dropped.
    #[needs(Needs::Fault(|| lose("uc_write_middle")))]
    fn gap_abandons_write(t: &Bench, (a, b): Uc) {
        b.recv_into(&[])?;
        a.run(write(a.mem.sge(0, 3000), b.mem.at(0)).imm(1), Success)?;
        b.is_idle()?;
        b.mem.holds_only(0, a.mem.original(0, 1024));
    }
);
