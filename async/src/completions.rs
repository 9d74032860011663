//! A completion queue that tasks can wait for.

use tokio::sync::Mutex;
use verbsim_verbs::{Completion, CompletionChannel, CompletionQueue, Notify, Result};

use crate::Runtime;

/// A completion queue with a channel of its own. It dereferences to the queue.
///
/// ```
/// # use verbsim_async as aio;
/// # use verbsim_verbs::*;
/// async fn receive(rt: &aio::Runtime, peer: &QpAddress) -> Result<Vec<u8>> {
///     let (pd, cq) = (rt.alloc_pd()?, aio::Completions::new(rt, 128)?);
///     let qp = pd.create_qp(QpInit::new(QpType::Rc, &cq))?;
///     qp.connect(peer)?;
///     qp.post_recv(pd.alloc_buffer(64)?, 0)?;
///     Ok(cq.next().await?.ok()?.bytes().to_vec())
/// }
/// ```
#[derive(Debug)]
pub struct Completions {
    runtime: Runtime,
    queue: CompletionQueue,
    /// One event announces many completions, so one task at a time waits for it.
    channel: Mutex<CompletionChannel>,
}

impl Completions {
    /// Makes a queue that holds at least `entries`.
    #[track_caller]
    pub fn new(runtime: &Runtime, entries: u32) -> Result<Self> {
        let channel = runtime.create_completion_channel()?;
        let queue = channel.create_cq(entries)?;
        Ok(Self { runtime: runtime.clone(), queue, channel: channel.into() })
    }

    /// The same, with [timestamps](Completion::timestamp).
    #[track_caller]
    pub fn timestamped(runtime: &Runtime, entries: u32) -> Result<Self> {
        let channel = runtime.create_completion_channel()?;
        let queue = channel.create_timestamped_cq(entries)?;
        Ok(Self { runtime: runtime.clone(), queue, channel: channel.into() })
    }

    /// Waits for the next completion, which has its request's buffers. Tasks that wait take turns.
    pub async fn next(&self) -> Result<Completion> {
        let channel = self.channel.lock().await;
        let fetch = || {
            if let Some(completion) = self.queue.poll_one()? {
                return Ok(Some(completion));
            }
            while channel.poll_event()?.is_some() {}
            self.queue.arm(Notify::Any)?;
            self.queue.poll_one()
        };
        self.runtime.until(&*channel, fetch).await
    }
}

impl std::ops::Deref for Completions {
    type Target = CompletionQueue;

    fn deref(&self) -> &CompletionQueue {
        &self.queue
    }
}
