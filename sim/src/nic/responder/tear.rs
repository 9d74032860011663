//! READs that see their memory at more than one time.

use std::time::Duration;

use verbsim_abi::digest::Digest;
use verbsim_verbs::raw::PdHandle;
use verbsim_verbs::{Access, Psn, RemoteAddr};

use super::execute::locate;
use crate::Quirk;
use crate::nic::qp::QpContext;
use crate::nic::{Io, Span};
use crate::outbox::{Event, Tear};
use crate::wire::Packet;

#[derive(Default)]
pub(super) struct Reading {
    /// The bytes that a fault had read ahead of the rest, with their response and offset.
    early: Option<(Psn, usize, Vec<u8>)>,
    /// The READ whose responses are going out, and the digest of those that have.
    sent: Option<(RemoteAddr, u32, Digest)>,
}

impl Reading {
    /// Reads some cache lines of a request's first response now, if a fault says so. Gives how much
    /// later the others are to be read.
    #[cold]
    pub fn read_early(
        &mut self,
        qp: &QpContext,
        io: &mut Io<'_>,
        request: &Packet,
    ) -> Option<Duration> {
        let (remote, len) = (request.ext.remote, request.ext.dma_len.min(qp.mtu));
        let span = locate((qp, qp.pd), io, (remote, len), Access::REMOTE_READ).ok()??;
        let cuts = Some(io.cuts(qp, remote, span)).filter(|cuts| !cuts.is_empty())?;
        let quirk = qp.offer_quirk(io.env, Quirk::TornRead, qp.reads)?;
        // The bus answers reads in any order.
        let cut = cuts.any(quirk);
        let middle = cuts.first()?..cuts.last()?;
        let part = match quirk.draw.and(4).up_to(2) {
            0 if !middle.is_empty() => middle,
            1 => cut..span.len,
            _ => 0..cut,
        };
        let (span, mut bytes) =
            (Span { addr: span.addr + part.start as u64, len: part.len() }, vec![]);
        io.tables.keys.memory(qp.addressee).gather(&[span], &mut bytes);
        self.early = Some((request.psn, part.start, bytes));
        Some(quirk.within(qp.longest_hold_up()))
    }

    /// Takes a response whose bytes have just been read, of a READ with `len` left at `remote`.
    /// After the last, it tells the checker if memory is no longer what they all held.
    pub fn follow(
        &mut self,
        (qp, pd): (&QpContext, PdHandle),
        io: &mut Io<'_>,
        packet: &mut Packet,
        (remote, len, begun): (RemoteAddr, u32, bool),
    ) {
        let early = self.early.take_if(|(psn, ..)| *psn == packet.psn);
        if let Some((_, offset, bytes)) = &early
            && let Some(part) = packet.payload.own().get_mut(*offset..offset + bytes.len())
        {
            part.copy_from_slice(bytes);
        }
        let (keys, is_last) = (&io.tables.keys, packet.payload.len() == len as usize);
        if !begun {
            let is_watched = (!is_last || early.is_some())
                && keys.watches_buffers
                && (keys.is_guest(qp.addressee) || io.env.faults.has_timing());
            self.sent = is_watched.then(|| (remote, len, Digest::default()));
        }
        // The answer to a duplicate may have come between two responses.
        let end = |at: RemoteAddr, len: u32| at.offset(len.into());
        let is_ours = |it: &&mut (RemoteAddr, u32, _)| end(it.0, it.1) == end(remote, len);
        let Some((start, whole, digest)) = self.sent.as_mut().filter(is_ours) else { return };
        digest.add(&packet.payload);
        if is_last
            && let Ok(Some(span)) = locate((qp, pd), io, (*start, *whole), Access::REMOTE_READ)
            && io
                .tables
                .keys
                .digest_of(qp.addressee.process, span)
                .is_some_and(|it| it != digest.finish())
        {
            let (addr, len) = (start.addr, *whole);
            io.env.emit(Event::Torn { qp: qp.handle, addr, len, how: Tear::Read });
        }
        self.sent.take_if(|_| is_last);
    }
}
