//! Which packets a fault looks at.

use crate::Packets;

/// Picks packets by their ends and their kind. By default it picks all.
///
/// ```
/// # use verbsim_sim::*;
/// let third_ack = PacketFilter::default().from("server").packets(Packets::Ack);
/// let crash = Fault::crash("server").after(third_ack, 3);
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PacketFilter {
    /// The place that sends them.
    pub from: Option<String>,
    /// The place that they go to.
    pub to: Option<String>,
    /// The link between switches that they cross, in either direction.
    pub link: Option<String>,
    /// Their kind.
    pub packets: Packets,
}

impl PacketFilter {
    verbsim_abi::setters! { self:
        /// Picks only what this place sends.
        from(place: impl Into<String>) => self.from = Some(place.into());
        /// Picks only what goes to this place.
        to(place: impl Into<String>) => self.to = Some(place.into());
        /// Picks packets as they cross this link, such as `leaf1-spine1`.
        link(link: impl Into<String>) => self.link = Some(link.into());
        /// Picks only these packets.
        packets(packets: Packets) => self.packets = packets;
    }
}
