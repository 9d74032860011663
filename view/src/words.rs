//! The words for what the simulator gives as flags and codes.

use verbsim_sim::{Fate, Nak};
use verbsim_verbs::{WcStatus, WorkCompletion};

/// These words, and those for NAKs, are part of the trace's format.
pub(crate) fn fate_words(fate: Fate) -> impl Iterator<Item = &'static str> {
    let words = [
        (Fate::DROPPED, "dropped"),
        (Fate::CORRUPTED, "corrupted"),
        (Fate::DUPLICATED, "duplicated"),
        (Fate::REORDERED, "reordered"),
        (Fate::DELAYED, "delayed"),
    ];
    words.into_iter().filter(move |(flag, _)| fate.contains(*flag)).map(|(_, word)| word)
}

pub(crate) fn nak_word(nak: Nak) -> &'static str {
    match nak {
        Nak::ReceiverNotReady(_) => "rnr",
        Nak::SequenceError => "psn_sequence_error",
        Nak::InvalidRequest => "invalid_request",
        Nak::AccessError => "remote_access_error",
        Nak::OperationalError => "remote_operational_error",
    }
}

/// A completion's length, where the verbs define it.
pub(crate) fn defined_len(wc: &WorkCompletion) -> Option<u32> {
    use verbsim_verbs::WcOpcode::{CompareSwap, FetchAdd, Read, Recv, RecvWriteWithImm};
    let has_one = matches!(wc.opcode, Read | CompareSwap | FetchAdd | Recv | RecvWriteWithImm);
    (wc.status == WcStatus::Success && has_one).then_some(wc.byte_len)
}
