//! The library, as a Rust author's tests use it.

mod logs;
mod memory;
mod search;
mod tcp;

use std::time::Duration;

use verbsim::{CompletionQueue, Context, ProtectionDomain, QpInit, QpType, QueuePair, Sim};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const MS: Duration = Duration::from_millis(1);

/// One end of an RC connection.
struct End {
    qp: QueuePair,
    cq: CompletionQueue,
    pd: ProtectionDomain,
    ctx: Context,
}

impl End {
    fn new(sim: &Sim, host: &str) -> Outcome<Self> {
        let ctx = sim.context(host)?;
        Self::on(ctx.create_cq(128)?)
    }

    fn on(cq: CompletionQueue) -> Outcome<Self> {
        let (ctx, pd) = (cq.context().clone(), cq.context().alloc_pd()?);
        Ok(Self { qp: pd.create_qp(QpInit::new(QpType::Rc, &cq))?, cq, pd, ctx })
    }

    fn join(self, other: Self) -> Outcome<(Self, Self)> {
        self.qp.connect(&other.qp.address()?)?;
        other.qp.connect(&self.qp.address()?)?;
        Ok((self, other))
    }
}

/// Connects the hosts a and b.
fn pair(sim: &Sim) -> Outcome<(End, End)> {
    End::new(sim, "a")?.join(End::new(sim, "b")?)
}
