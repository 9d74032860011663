//! Which packets a fault looks at.

use crate::Packets;

/// Picks packets by their ends and their kind. By default it picks all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PacketFilter {
    /// The place that sends them.
    pub from: Option<String>,
    /// The place that they go to.
    pub to: Option<String>,
    /// Their kind.
    pub packets: Packets,
}

impl PacketFilter {
    /// Picks only what this place sends.
    #[must_use]
    pub fn from(self, place: impl Into<String>) -> Self {
        Self { from: Some(place.into()), ..self }
    }

    /// Picks only what goes to this place.
    #[must_use]
    pub fn to(self, place: impl Into<String>) -> Self {
        Self { to: Some(place.into()), ..self }
    }

    /// Picks only these packets.
    #[must_use]
    pub fn packets(self, packets: Packets) -> Self {
        Self { packets, ..self }
    }
}
