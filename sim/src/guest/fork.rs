//! What a forked child has of its parent's contexts. The kernel takes its control calls on all their
//! objects, since the two processes have one file open.

use verbsim_verbs::Result;
use verbsim_verbs::raw::*;

use super::Guest;
use crate::runtime::SimDevice;

macro_rules! inheritable {
    ($($kind:ident($handle:ty) in $($arena:ident).+;)*) => {
        /// An object that may have come through a fork.
        #[derive(Debug, Clone, Copy)]
        #[allow(missing_docs)]
        pub enum Inheritable {
            $($kind($handle),)*
        }

        $(impl From<$handle> for Inheritable {
            fn from(handle: $handle) -> Self {
                Self::$kind(handle)
            }
        })*

        impl Guest {
            /// This context, acting as the one that made `object`, if the object is inherited.
            pub fn as_maker_of(&self, object: Inheritable) -> Option<Self> {
                let (nic, own) = (&self.world().nic, self.0.caller);
                let maker = match object {
                    $(Inheritable::$kind(it) => {
                        let arena = nic$(.$arena())+;
                        arena.get(it).map(|_| arena.owner(it))?
                    })*
                };
                (maker != own && nic.are_kin(maker, own)).then(|| {
                    let mut device = SimDevice::new(&self.0.shared, own, self.0.info().clone());
                    device.acts_as = maker;
                    Self(device)
                })
            }
        }
    };
}

inheritable! {
    Pd(PdHandle) in pds;
    Mr(MrHandle) in keys.regions;
    Mw(MwHandle) in keys.windows;
    Ah(AhHandle) in ahs;
    Channel(ChannelHandle) in channels;
    Cq(CqHandle) in cqs;
    Qp(QpHandle) in qps;
    Srq(SrqHandle) in srqs;
}

impl Guest {
    /// Gives this process its copy of one of its parent's contexts, in no time.
    pub fn inherit(&self, context: &Self) -> Result<Self> {
        let copy = self.open(&context.device().info().name)?;
        // `verbsim on` may have put the child on another host.
        if copy.0.caller.device == context.0.caller.device {
            self.world().nic.share(context.0.caller, copy.0.caller);
        }
        Ok(copy)
    }
}
