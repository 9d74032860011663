//! The reasons for discarding a packet that the checker tells apart.

/// Why a packet was discarded, as the end of a sentence.
pub(crate) type Discard = &'static str;

pub const NO_SUCH_LID: Discard = "no port has its destination LID";
pub const ABOVE_PORT_MTU: Discard = "it is larger than the receiving port's MTU";
pub const OTHER_GID: Discard = "its destination GID is not the port's";
pub const NO_SUCH_QP: Discard = "no QP has its number";
pub const OTHER_TYPE: Discard = "its QP is of another type";
pub const WRONG_QKEY: Discard = "its Q_Key does not match its QP's";
pub const MTUS_DIFFER: Discard = "its size shows that the two path MTUs differ";
pub const TOO_DEEP: Discard = "more READs and atomics are outstanding than max_dest_rd_atomic";
pub const PSN_AHEAD: Discard = "its PSN is ahead of the expected one";
pub const DUPLICATE: Discard = "it is a duplicate";
pub const FORGOTTEN_FETCH: Discard = "its PSN is old, and its QP remembers no such READ or atomic";
pub const OLD_ANSWER: Discard = "it answers a packet that is already acknowledged";
pub const MISSING_RESPONSE: Discard = "the response to an earlier READ or atomic is missing";
