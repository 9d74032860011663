//! Calls that a device's profile or a process's limit may have refused. A program sees only the errno.

use verbsim_verbs::Error;

use super::log::{Findings, Topic};
use crate::Call;
use crate::id::Caller;

pub(super) fn on_refused(to: &mut Findings<'_>, caller: Caller, call: Option<Call>, error: &Error) {
    let errno = error.errno();
    to.cause(to.view.host_of(caller), Topic::Refusal(call, errno.0), || {
        format!("{errno} from {}", error.message())
    });
}
