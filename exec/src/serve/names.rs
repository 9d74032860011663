//! The C call behind each request, for those that are refused before they reach the simulator.

use verbsim_dropin::protocol::{Request, cm, verbs};
use verbsim_sim::Call;

/// `None` for a request that only serves the library, or that the simulator alone can refuse.
pub(crate) fn call_of(code: u16) -> Option<&'static str> {
    macro_rules! named_alike {
        ($($family:ident: $($name:ident)*;)*) => {
            match code {
                $($($family::$name::CODE => Call::$name,)*)*
                verbs::CloseDevice::CODE => return Some("ibv_close_device"),
                verbs::QueryPortSpeed::CODE => Call::QueryPort,
                verbs::CreateChannel::CODE => Call::CreateCompChannel,
                cm::DestroyQpOf::CODE => return Some("rdma_destroy_qp"),
                cm::Join::CODE => Call::JoinMulticast,
                cm::FinishMigration::CODE => Call::MigrateId,
                _ => return None,
            }
        };
    }
    let call = named_alike! {
        verbs: QueryDevice QueryPort QueryGid QueryPkey AllocPd RegMr ReregMr AdviseMr AllocDm AllocMw
            CreateCq CreateQp ModifyQp OpenXrcd PostSend PostRecv;
        cm: CreateId Connect Accept InitQpAttr Notify;
    };
    Some(call.name())
}
