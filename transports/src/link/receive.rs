//! A link's completions, and the buffers that come back from the application.

use verbsim_verbs::{Buffer, Completion, WcOpcode, WcStatus, WorkCompletion};

use super::{CONTROL_LEN, Close, Control, Framing, Kind, Link, Work};
use crate::loan::{Loan, Purpose, Returned};
use crate::resources::Resources;
use crate::{Error, Result};

/// What a completion means to the layer above.
#[derive(Debug)]
pub(crate) enum Report {
    /// The peer's adapter has acknowledged a `Data` or `Written` frame.
    Sent(Kind),
    /// A message, which holds its credit until it is dropped.
    Data(Loan),
    /// A `Ready` frame, likewise.
    Ready(Control, Loan),
    /// A `Clear` or `Refuse` frame.
    Answer(Kind, Control),
    /// A `Written` frame of this many bytes.
    Written(usize),
    /// The oldest one-sided operation is done.
    Done(Buffer),
}

impl Link {
    /// Takes one of its completions.
    pub fn complete(&mut self, res: &Resources, mut done: Completion) -> Option<Report> {
        (self.silence, self.has_met) = (0, true);
        let sent = if done.is_recv() { None } else { self.posted.pop_front() };
        if done.status() != WcStatus::Success {
            self.fail(Error::Completion(done.status()));
            return None;
        }
        if !done.is_recv() {
            return match sent? {
                Work::Frame(kind) => self.acknowledged(kind, done),
                Work::OneSided => {
                    self.unfinished -= 1;
                    done.buffers.pop().map(Report::Done)
                }
                Work::Other => None,
            };
        }
        if matches!(self.failure, Some(Error::Protocol(_))) {
            return None;
        }
        self.arrived(res, &done.wc, done.buffers.pop()?).unwrap_or_else(|error| {
            self.fail(error);
            None
        })
    }

    /// Takes back one of its buffers.
    pub fn take_back(&mut self, Returned { purpose, buffer, .. }: Returned) {
        match purpose {
            Purpose::Receive => {
                self.repost(buffer);
                self.credits.reposted();
            }
            Purpose::Send => self.pool.put([buffer]),
            Purpose::Transfer => {}
        }
    }

    fn acknowledged(&mut self, kind: Kind, done: Completion) -> Option<Report> {
        match kind {
            Kind::Data => self.pool.put(done.buffers),
            Kind::Written => {}
            Kind::Finish | Kind::UnpaidFinish | Kind::Receipt => {
                let owes = self.framing == Framing::Trailer && kind != Kind::Receipt;
                self.close = if owes { Close::OwesReceipt } else { Close::Done };
                return None;
            }
            _ => return None,
        }
        self.unfinished -= 1;
        Some(Report::Sent(kind))
    }

    fn arrived(
        &mut self,
        res: &Resources,
        wc: &WorkCompletion,
        mut buffer: Buffer,
    ) -> Result<Option<Report>> {
        if std::mem::take(&mut self.is_muted) {
            self.repost(buffer);
            return Ok(None);
        }
        let header = self.framing.header(wc, &mut buffer);
        let header = header.ok_or(Error::Protocol("a frame without a header"))?;
        let kind = self.credits.receive(header).map_err(Error::Protocol)?;
        self.check_frame(kind, wc, buffer.len()).map_err(Error::Protocol)?;
        let body = buffer.first_chunk().copied().unwrap_or_default();
        let lend = |buffer| res.lender.lend(self.tag, Purpose::Receive, buffer);
        let report = match kind {
            Kind::Data => return Ok(Some(Report::Data(lend(buffer)))),
            Kind::Ready => return Ok(Some(Report::Ready(body, lend(buffer)))),
            Kind::Clear | Kind::Refuse => Some(Report::Answer(kind, body)),
            Kind::Written => {
                let stated = buffer.first_chunk().copied().map(u32::from_be_bytes);
                Some(Report::Written(stated.unwrap_or(wc.byte_len) as usize))
            }
            Kind::Nudge => {
                self.credits.reposted();
                None
            }
            Kind::Receipt => {
                let is_due =
                    self.peer_finished() && !matches!(self.close, Close::No | Close::Draining);
                if !std::mem::take(&mut self.awaits_receipt) || !is_due {
                    return Err(Error::Protocol("a receipt out of turn"));
                }
                None
            }
            Kind::Update | Kind::Finish | Kind::UnpaidFinish => None,
        };
        self.repost(buffer);
        Ok(report)
    }

    fn check_frame(&self, kind: Kind, wc: &WorkCompletion, len: usize) -> Result<(), &'static str> {
        let is_write = kind == Kind::Written && self.framing == Framing::Immediate;
        if is_write != (wc.opcode == WcOpcode::RecvWriteWithImm) {
            return Err("a header that contradicts the operation");
        }
        let expected = match kind {
            Kind::Data => len,
            Kind::Written if !is_write => size_of::<u32>(),
            Kind::Update
            | Kind::Finish
            | Kind::UnpaidFinish
            | Kind::Nudge
            | Kind::Written
            | Kind::Receipt => 0,
            Kind::Ready | Kind::Clear | Kind::Refuse => CONTROL_LEN,
        };
        if len == expected { Ok(()) } else { Err("a control frame of the wrong length") }
    }

    fn repost(&mut self, buffer: Buffer) {
        if self.failure.is_none()
            && let Err(refused) = self.qp.post_recv(buffer, self.tag)
        {
            self.fail(refused.into());
        }
    }
}
