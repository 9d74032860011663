//! Requests of librdmacm.

use verbsim_verbs::Result;

use super::Call;

// `dispatch!(A, B);` replaces this, with an `impl Serve` for each request.
pub(super) fn dispatch(_: &Call<'_>, _: u16, _: &[u8], _: &mut Vec<u8>) -> Option<Result<()>> {
    None
}
