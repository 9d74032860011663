//! One completion queue for all of a transport's queue pairs, and the channels beside it.

use std::sync::Arc;

use verbsim_verbs::{
    CmChannel, Completion, CompletionChannel, CompletionQueue, Context, Notify, ProtectionDomain,
    Waitable,
};

use crate::loan::Lender;
use crate::{Error, Result};

/// The size at which a queue starts on iWARP, whose drivers may be unable to resize it.
const FIXED_ENTRIES: u32 = 1 << 15;

/// The device objects that a transport's queue pairs share.
#[derive(Debug)]
pub(crate) struct Resources {
    pub pd: ProtectionDomain,
    pub cq: CompletionQueue,
    pub cm: Option<CmChannel>,
    pub lender: Arc<Lender>,
    /// Absent when completions are polled.
    channel: Option<CompletionChannel>,
    armed: bool,
    /// The most entries that the queue pairs can have in the queue at once.
    reserved: u32,
    /// The part of that which belongs to destroyed queue pairs, whose entries may still be there.
    retired: u32,
    /// Completions that were taken early, to empty the queue.
    early: Vec<Completion>,
}

impl Resources {
    /// Resources with a completion channel, for a transport that uses the connection manager.
    pub fn with_cm(context: &Context, entries: u32) -> Result<(Self, CmChannel)> {
        let cm = context.create_cm_channel()?;
        let channel = context.create_completion_channel()?;
        Ok((Self::new(context, entries, Some(channel), Some(cm.clone()))?, cm))
    }

    pub fn new(
        context: &Context,
        entries: u32,
        channel: Option<CompletionChannel>,
        cm: Option<CmChannel>,
    ) -> Result<Self> {
        let entries = match context.is_iwarp() {
            true => entries.max(FIXED_ENTRIES.min(context.query_device()?.limits.max_cqe)),
            false => entries,
        };
        let cq = match &channel {
            Some(channel) => channel.create_cq(entries)?,
            None => context.create_cq(entries)?,
        };
        let mut sources: Vec<&dyn Waitable> = vec![context];
        sources.extend(channel.iter().map(|channel| channel as &dyn Waitable));
        sources.extend(cm.iter().map(|cm| cm as &dyn Waitable));
        let lender = Lender::new(context.create_wait_set(&sources)?);
        let (pd, early) = (context.alloc_pd()?, Vec::new());
        Ok(Self { pd, cq, cm, lender, channel, armed: false, reserved: 0, retired: 0, early })
    }

    pub fn context(&self) -> &Context {
        self.pd.context()
    }

    /// Whether completions raise no event, so that the transport can never sleep.
    pub fn is_polled(&self) -> bool {
        self.channel.is_none()
    }

    /// Makes room for a new queue pair's completions, so that the queue can never overrun.
    pub fn reserve(&mut self, entries: u32) -> Result<()> {
        if self.retired > 0 {
            while self.cq.poll(&mut self.early)? > 0 {}
            self.reserved -= std::mem::take(&mut self.retired);
        }
        let needed = self.reserved.saturating_add(entries);
        if needed > self.cq.capacity() {
            let most = self.context().query_device()?.limits.max_cqe;
            if needed > most {
                return Err(Error::Invalid(format!(
                    "one more queue pair needs a completion queue of {needed} entries, and the \
                     device allows {most}; lower send_depth or recv_depth"
                )));
            }
            self.cq.resize(self.cq.capacity().saturating_mul(2).clamp(needed, most))?;
        }
        self.reserved = needed;
        Ok(())
    }

    /// Gives up the room of a queue pair that is gone.
    pub fn release(&mut self, entries: u32) {
        self.retired += entries;
    }

    /// Appends a batch of completions, and gives their number.
    pub fn poll(&mut self, into: &mut Vec<Completion>) -> Result<usize> {
        let early = self.early.len();
        into.append(&mut self.early);
        Ok(early + self.cq.poll(into)?)
    }

    /// Consumes the queue's event, and arms it anew. If this gives true, poll again: an entry that
    /// came before the arming raises no event.
    pub fn rearm(&mut self) -> Result<bool> {
        let Some(channel) = &self.channel else { return Ok(false) };
        if channel.poll_event()?.is_none() && self.armed {
            return Ok(false);
        }
        self.cq.arm(Notify::Any)?;
        self.armed = true;
        Ok(true)
    }
}
