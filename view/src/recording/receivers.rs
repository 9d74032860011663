//! How a multicast ended for the members whose copies are not kept.

use serde::Serialize;

/// How one copy of a packet ends, the worst last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum End {
    Arrives,
    Discarded,
    Lost,
}

/// Two bits for each host.
#[derive(Default)]
pub(crate) struct Receivers(Vec<u8>);

const ENDS: [Option<End>; 4] = [None, Some(End::Arrives), Some(End::Discarded), Some(End::Lost)];

impl Receivers {
    pub fn get(&self, host: u16) -> Option<End> {
        let byte = self.0.get(usize::from(host / 4))?;
        ENDS[usize::from(byte >> (host % 4 * 2) & 3)]
    }

    pub(super) fn set(&mut self, host: u16, end: End) {
        let (index, shift) = (usize::from(host / 4), host % 4 * 2);
        self.0.resize(self.0.len().max(index + 1), 0);
        self.0[index] = self.0[index] & !(3 << shift) | (end as u8 + 1) << shift;
    }

    pub fn iter(&self) -> impl Iterator<Item = (u16, End)> {
        let hosts = (0..=u16::MAX).take(4 * self.0.len());
        hosts.filter_map(|host| Some((host, self.get(host)?)))
    }
}
