//! Carries out the requests of libibverbs and librdmacm on the simulator. Requests are untrusted: no
//! value in one may cause a panic.

/// Declares `serve`, which answers these requests. It gives `None` for any other, and for one that is
/// malformed. An answer may give way, so it must hold no borrow of a cell across a call of the device.
macro_rules! handlers {
    (|$verbs:ident| $($handlers:tt)*) => { handlers! { |($verbs): Verbs<'_>| $($handlers)* } };
    (|($($context:tt)*): $type:ty| $($name:ident $fields:tt => $reply:expr,)*) => {
        #[inline]
        #[allow(unused_parens, clippy::unit_arg)]
        pub(crate) fn serve(
            ($($context)*): $type,
            code: u16,
            body: &[u8],
            reply: &mut Vec<u8>,
        ) -> Option<Result<()>> {
            use verbsim_dropin::protocol::{Put, Reader, Request};
            match code {
                $($name::CODE => {
                    let answer = |$name $fields| -> Result<<$name as Request>::Reply> { $reply };
                    Some(answer(Reader(body).get()?).map(|value| value.put(reply)))
                })*
                _ => None,
            }
        }
    };
}

mod channels;
pub(crate) mod cm;
pub(crate) mod log;
mod names;
mod requests;
pub(crate) mod verbs;

pub(crate) use handlers;

pub(crate) use self::channels::{Channels, wait_source};
pub(crate) use self::names::call_of;
pub(crate) use self::requests::Requests;
