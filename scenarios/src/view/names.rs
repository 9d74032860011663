//! Between the numbers that the simulator gives hosts and devices, and their names.

use std::collections::BTreeMap;

use verbsim_sim::{Adapter, Fate, Nak};
use verbsim_verbs::{WcStatus, WorkCompletion};

use crate::scenario::Host;

pub(super) struct Names {
    hosts: Vec<Host>,
    numbers: BTreeMap<String, u16>,
}

impl Names {
    pub fn new(hosts: &[Host]) -> Self {
        let numbers = hosts.iter().map(|host| host.name.clone()).zip(1..=u16::MAX).collect();
        Self { hosts: hosts.into(), numbers }
    }

    pub fn number(&self, name: &str) -> u16 {
        self.numbers[name]
    }

    fn entry(&self, number: u16) -> &Host {
        &self.hosts[usize::from(number) - 1]
    }

    pub fn host(&self, number: u16) -> &str {
        &self.entry(number).name
    }

    pub fn device(&self, adapter: Adapter) -> &str {
        &self.entry(adapter.host).devices[usize::from(adapter.device)].name
    }

    pub fn has_one_port(&self, host: u16) -> bool {
        self.entry(host).port_count() == 1
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.hosts.iter().map(|host| &*host.name)
    }
}

/// These words, and those for NAKs, are part of the trace's format.
pub(super) fn fate_words(fate: Fate) -> impl Iterator<Item = &'static str> {
    let words = [
        (Fate::DROPPED, "dropped"),
        (Fate::CORRUPTED, "corrupted"),
        (Fate::DUPLICATED, "duplicated"),
        (Fate::REORDERED, "reordered"),
        (Fate::DELAYED, "delayed"),
    ];
    words.into_iter().filter(move |(flag, _)| fate.contains(*flag)).map(|(_, word)| word)
}

pub(super) fn nak_word(nak: Nak) -> &'static str {
    match nak {
        Nak::ReceiverNotReady(_) => "rnr",
        Nak::SequenceError => "psn_sequence_error",
        Nak::InvalidRequest => "invalid_request",
        Nak::AccessError => "remote_access_error",
        Nak::OperationalError => "remote_operational_error",
    }
}

/// A completion's length, where the verbs define it.
pub(super) fn defined_len(wc: &WorkCompletion) -> Option<u32> {
    use verbsim_verbs::WcOpcode::{CompareSwap, FetchAdd, Read, Recv, RecvWriteWithImm};
    let has_one = matches!(wc.opcode, Read | CompareSwap | FetchAdd | Recv | RecvWriteWithImm);
    (wc.status == WcStatus::Success && has_one).then_some(wc.byte_len)
}
