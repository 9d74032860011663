//! Which leaf each port is plugged into, and its address if the leaves are subnets.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::{Cable, Network, Switches, Wiring};
use crate::id::SwitchId;

/// Subnets are /24 unless that is too small, or there is no room for them.
const USUAL_SUBNET_BITS: u32 = 8;
/// The subnet's own address, the gateway's, and the one for broadcasts.
const RESERVED_ADDRESSES: usize = 3;

pub(super) struct Leaves {
    /// The hosts that are shared out in order.
    planned: usize,
    rails: usize,
    /// How many hosts each group of leaves has. A group has one leaf of each rail.
    hosts: Vec<usize>,
    most_hosts: Option<usize>,
    /// The places that links name, and whether each has been found.
    cables: BTreeMap<String, (SwitchId, Cable, bool)>,
    /// The bits of an address that number it within its leaf's subnet.
    pub subnet_bits: Option<u32>,
    /// The addresses given out, by leaf and by the port's place on its host.
    addressed: BTreeMap<(SwitchId, u8), u32>,
}

/// Where a port goes.
pub(super) struct Socket {
    pub leaf: SwitchId,
    pub cable: Option<Cable>,
}

impl Leaves {
    pub fn new(config: &Switches, ip: Network, planned: usize, count: usize, rails: usize) -> Self {
        let hosts = vec![0; count / rails];
        let most_hosts = match config.wiring {
            Wiring::FatTree { k } => Some(count * k / 2),
            _ => None,
        };
        let fullest = match config.wiring {
            Wiring::Listed { .. } => planned,
            _ => planned.div_ceil(hosts.len()),
        };
        let bits_for = |count: usize| count.next_power_of_two().ilog2();
        let room = 32u32.saturating_sub(u32::from(ip.prefix_len) + bits_for(count));
        let bits = bits_for(fullest + RESERVED_ADDRESSES).max(USUAL_SUBNET_BITS).min(room);
        let (cables, addressed) = Default::default();
        let subnet_bits = config.subnet_per_leaf.then_some(bits);
        Self { planned, rails, hosts, most_hosts, cables, subnet_bits, addressed }
    }

    /// Keeps a listed link for the ports of a place.
    pub fn reserve(&mut self, place: String, leaf: SwitchId, cable: Cable) -> Result<(), String> {
        let name = cable.ends.join("-");
        match self.cables.insert(place.clone(), (leaf, cable, false)) {
            Some((_, other, _)) => Err(linked_twice(&name, &place, &other)),
            None => Ok(()),
        }
    }

    /// Plugs in the next host's ports, each of which comes with its three names.
    pub fn plug(&mut self, ports: &[[String; 3]]) -> Result<Vec<Socket>, String> {
        if !self.cables.is_empty() {
            return ports.iter().map(|names| self.listed_socket(names)).collect();
        }
        let (index, groups) = (self.hosts.iter().sum::<usize>(), self.hosts.len());
        if let Some(most) = self.most_hosts.filter(|most| index >= *most) {
            return Err(format!("the fat tree has room for only {most} hosts; raise its k"));
        }
        let share = |group| self.planned / groups + usize::from(group < self.planned % groups);
        let unfilled = (0..groups).find(|group| self.hosts[*group] < share(*group));
        let group = unfilled.or_else(|| (0..groups).min_by_key(|it| self.hosts[*it])).unwrap_or(0);
        self.hosts[group] += 1;
        let leaf = |port| SwitchId((group * self.rails + port % self.rails) as u32);
        Ok((0..ports.len()).map(|port| Socket { leaf: leaf(port), cable: None }).collect())
    }

    fn listed_socket(&mut self, names: &[String; 3]) -> Result<Socket, String> {
        let mut found: Option<Socket> = None;
        for name in names {
            let Some((leaf, cable, is_found)) = self.cables.get_mut(name) else { continue };
            if let Some(other) = found.and_then(|socket| socket.cable) {
                return Err(linked_twice(&cable.ends.join("-"), &names[2], &other));
            }
            (found, *is_found) = (Some(Socket { leaf: *leaf, cable: Some(cable.clone()) }), true);
        }
        found.ok_or_else(|| format!("no link joins {} to a switch", names[2]))
    }

    /// Refuses a listed link that leads to none of the places that have been plugged in.
    pub fn check_found(&self, hosts: impl Fn(&str) -> bool) -> Result<(), String> {
        let missing = self.cables.iter().find(|(place, (.., is_found))| !is_found && !hosts(place));
        missing.map_or(Ok(()), |(place, (_, cable, _))| {
            let link = cable.ends.join("-");
            Err(format!("link {link}: there is no switch, host or port \"{place}\""))
        })
    }

    /// The next address of a leaf's subnet, if it has one.
    pub fn next_address(
        &mut self,
        network: Network,
        leaf: SwitchId,
        ordinal: u8,
    ) -> Result<Option<Ipv4Addr>, String> {
        let Some(bits) = self.subnet_bits else { return Ok(None) };
        let place = self.addressed.entry((leaf, ordinal)).or_default();
        *place += 1;
        if *place as usize + RESERVED_ADDRESSES > 1 << bits {
            return Err(format!("the network {network} is too small for a subnet on each leaf"));
        }
        Ok(Some(Ipv4Addr::from_bits(
            network.address(0, ordinal).to_bits() + (leaf.0 << bits) + *place,
        )))
    }
}

fn linked_twice(link: &str, place: &str, other: &Cable) -> String {
    format!("link {link}: {place} already has the link {}", other.ends.join("-"))
}
