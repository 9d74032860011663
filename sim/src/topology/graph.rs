//! The switches and the links between them, laid out from a [`Wiring`] and checked.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use verbsim_verbs::{LinkLayer, Mtu};

use super::leaves::Leaves;
use super::{Cable, FabricConfig, HostConfig, Link, MAX_LINKS, MAX_SWITCHES, Switches, Wiring};
use crate::id::{LinkId, PortId, SwitchId};

/// One end of a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum End {
    Switch(SwitchId),
    Port(PortId),
}

impl End {
    pub fn switch(self) -> Option<SwitchId> {
        if let Self::Switch(switch) = self { Some(switch) } else { None }
    }
}

pub(crate) struct Graph {
    pub config: Switches,
    pub names: Vec<String>,
    /// The links between switches. The ports' own links are numbered after them.
    pub trunks: Vec<Trunk>,
    /// The switches that may be the root of a multicast tree.
    pub top_tier: Range<u32>,
    pub(super) leaves: Leaves,
    ids: BTreeMap<String, SwitchId>,
    /// Each trunk, by its lower end and its higher.
    between: BTreeMap<[SwitchId; 2], LinkId>,
}

pub(crate) struct Trunk {
    pub ends: [SwitchId; 2],
    pub link: Link,
}

/// A network with nothing looked up yet.
struct Drawing {
    switches: Vec<String>,
    cables: Vec<Cable>,
    /// So many of the switches, from the first, can have hosts.
    leaves: usize,
    rails: usize,
    /// So many, from the last, are in the top tier.
    top: usize,
}

impl Graph {
    pub(super) fn new(
        fabric: &FabricConfig,
        config: Switches,
        hosts: &[HostConfig],
    ) -> Result<Self, String> {
        config.problem(fabric.link_layer == LinkLayer::Roce).map_or(Ok(()), Err)?;
        let Drawing { switches: names, cables, leaves, rails, top } =
            Drawing::of(&config.wiring, hosts)?;
        let mut ids = BTreeMap::new();
        for (id, name) in (0..).map(SwitchId).zip(&names) {
            if name.is_empty() || name.contains(['/', ':']) {
                return Err(format!("switch \"{name}\": a name is not empty, and has no / or :"));
            }
            if ids.insert(name.clone(), id).is_some() {
                return Err(format!("two switches are called \"{name}\""));
            }
        }
        let mut leaves = Leaves::new(&config, fabric.network, hosts.len(), leaves, rails);
        let (mut trunks, mut taken) = (Vec::new(), BTreeSet::new());
        for cable in cables {
            let [a, b] = &cable.ends;
            let refuse = |problem: &str| Err(format!("link {a}-{b}: {problem}"));
            let bandwidth = cable.bandwidth.or(config.uplink_bandwidth).unwrap_or(fabric.bandwidth);
            match [a, b].map(|name| ids.get(name.as_str()).copied()) {
                _ if a == b => return refuse("it joins a thing to itself"),
                _ if bandwidth == 0 => return refuse("its bandwidth is 0"),
                _ if !taken.insert(format!("{a}-{b}")) || !taken.insert(format!("{b}-{a}")) => {
                    return refuse("another link has the same name or ends");
                }
                [Some(a), Some(b)] => {
                    let latency = cable.latency.map_or(fabric.latency, |it| it.saturating_mul(2));
                    let link = Link::new(Mtu::Mtu4096, latency, bandwidth);
                    trunks.push(Trunk { ends: [a, b], link });
                }
                [Some(leaf), None] => leaves.reserve(b.clone(), leaf, cable)?,
                [None, Some(leaf)] => leaves.reserve(a.clone(), leaf, cable)?,
                [None, None] => return refuse("neither of its ends is a switch"),
            }
        }
        let top_tier = (names.len() - top) as u32..names.len() as u32;
        let between = trunks.iter().map(|it| sorted(it.ends)).zip((0..).map(LinkId)).collect();
        let graph = Self { config, names, trunks, top_tier, leaves, ids, between };
        graph.check_connected()?;
        Ok(graph)
    }

    fn check_connected(&self) -> Result<(), String> {
        if matches!(self.config.wiring, Wiring::Rail { .. }) {
            return Ok(());
        }
        let neighbours = self.neighbours();
        let (mut reached, mut next) = (vec![false; self.names.len()], vec![SwitchId(0)]);
        while let Some(switch) = next.pop() {
            if !std::mem::replace(&mut reached[switch], true) {
                next.extend(neighbours[switch].iter().map(|(_, it)| *it));
            }
        }
        let Some(apart) = reached.iter().position(|is_reached| !is_reached) else { return Ok(()) };
        let (first, apart) = (&self.names[0], &self.names[apart]);
        Err(format!("no path joins {first} to {apart}; add a link such as {first}-{apart}"))
    }

    /// For each switch, its links to others and where they lead.
    pub fn neighbours(&self) -> Vec<Vec<(LinkId, SwitchId)>> {
        let mut all = vec![Vec::new(); self.names.len()];
        for (link, &Trunk { ends: [a, b], .. }) in (0..).map(LinkId).zip(&self.trunks) {
            all[a].push((link, b));
            all[b].push((link, a));
        }
        all
    }

    pub fn switch_named(&self, name: &str) -> Option<SwitchId> {
        self.ids.get(name).copied()
    }

    /// A link between switches, named from either end.
    pub fn link_named(&self, name: &str) -> Option<LinkId> {
        // A switch's own name may have hyphens.
        name.match_indices('-').find_map(|(at, _)| {
            let ends = [self.switch_named(&name[..at])?, self.switch_named(&name[at + 1..])?];
            self.between.get(&sorted(ends)).copied()
        })
    }

    pub fn link_name(&self, link: LinkId) -> String {
        self.trunks[link].ends.map(|end| self.names[end].as_str()).join("-")
    }
}

impl Drawing {
    fn of(wiring: &Wiring, hosts: &[HostConfig]) -> Result<Self, String> {
        match *wiring {
            Wiring::OneSwitch => Self::listed(&["switch1".into()], &[]),
            Wiring::Listed { ref switches, ref links } => Self::listed(switches, links),
            Wiring::LeafSpine { leaves, spines } => Self::two_tiers(leaves, spines, 1),
            Wiring::FatTree { k } => Self::fat_tree(k),
            Wiring::Rail { rails, leaves, spines } => {
                let most_ports = hosts.iter().map(HostConfig::port_count).max();
                let rails = rails.or(most_ports).unwrap_or(1);
                match leaves.unwrap_or(rails) {
                    leaves if leaves.checked_rem(rails) != Some(0) => {
                        Err(format!("{leaves} leaves cannot be shared evenly by {rails} rails"))
                    }
                    leaves => Self::two_tiers(leaves, spines, rails),
                }
            }
        }
    }

    fn listed(switches: &[String], links: &[Cable]) -> Result<Self, String> {
        check_size(switches.len(), switches.len(), links.len())?;
        let (switches, cables) = (switches.to_vec(), links.to_vec());
        Ok(Self { leaves: switches.len(), top: switches.len(), switches, cables, rails: 1 })
    }

    fn two_tiers(leaves: usize, spines: usize, rails: usize) -> Result<Self, String> {
        check_size(leaves, leaves.saturating_add(spines), leaves.saturating_mul(spines))?;
        if leaves > rails && spines == 0 {
            return Err(format!("no link joins leaf1 to leaf{}; add a spine", rails + 1));
        }
        let (below, above) = (tier("leaf", leaves), tier("spine", spines));
        let cables = mesh(&below, &above).collect();
        Ok(Self { switches: [below, above].concat(), cables, leaves, rails, top: spines })
    }

    fn fat_tree(k: usize) -> Result<Self, String> {
        if k == 0 || !k.is_multiple_of(2) {
            return Err(format!("a fat tree's k is an even number from 2, not {k}"));
        }
        let (half, leaves) = (k / 2, k.saturating_mul(k / 2));
        check_size(leaves, (leaves / 2).saturating_mul(5), leaves.saturating_mul(k))?;
        let tiers = [tier("leaf", leaves), tier("spine", leaves), tier("core", half * half)];
        let pods = tiers[0].chunks(half).zip(tiers[1].chunks(half));
        let within = pods.flat_map(|(leaves, spines)| mesh(leaves, spines));
        // The Nth spine of every pod has the Nth group of cores.
        let upward = tiers[1].chunks(1).zip(tiers[2].chunks(half).cycle());
        let cables = within.chain(upward.flat_map(|(spine, cores)| mesh(spine, cores))).collect();
        Ok(Self { switches: tiers.concat(), cables, leaves, rails: 1, top: half * half })
    }
}

fn sorted([a, b]: [SwitchId; 2]) -> [SwitchId; 2] {
    [a.min(b), a.max(b)]
}

fn tier(name: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{name}{number}")).collect()
}

fn mesh<'a>(below: &'a [String], above: &'a [String]) -> impl Iterator<Item = Cable> + 'a {
    below.iter().flat_map(move |a| above.iter().map(move |b| [a, b].into()))
}

fn check_size(leaves: usize, switches: usize, links: usize) -> Result<(), String> {
    match () {
        _ if leaves == 0 => Err("the topology has no switch for hosts".into()),
        _ if switches > MAX_SWITCHES => {
            Err(format!("a fabric has at most {MAX_SWITCHES} switches"))
        }
        _ if links > MAX_LINKS => Err(format!("a fabric has at most {MAX_LINKS} links")),
        _ => Ok(()),
    }
}
