//! Reading the keys of `fabric` that are about its switches.

use serde_json::{Value, json};
use verbsim_sim::{Cable, Dcqcn, MAX_LINKS, MAX_SWITCHES, Routing, Switches, Wiring};

use super::error::Result;
use super::node::Node;
use super::object::{Inline, keys, types};
use super::scalars::{Bandwidth, Integer, Share, Size, Span, Time};
use super::schema::{self, Definitions};
use super::shape::{List, NameOr, OneOrList, Placed, Shape, keywords, shapes};

type Count<const LEAST: u64> = Integer<usize, LEAST, { MAX_SWITCHES as u64 }>;
type Bytes = Size<u64, { 1 << 40 }>;

/// A fat tree has 5k²/4 switches.
const LARGEST_K: u64 = 2 * (MAX_SWITCHES as u64 / 5).isqrt();

types! {
    pub(super) enum Type: "topology" {
        /// Each leaf has a link to each spine.
        "leaf_spine" => LeafSpine(LeafSpine),
        /// Pods of leaves and spines, under cores.
        "fat_tree" => FatTree(FatTree),
        /// Each of a host's ports goes to the leaf of its own rail.
        "rail" => Rail(Rail),
        /// Any graph. This type may be left out.
        "listed" => Listed(Listed),
    }
}

keys! {
    pub(super) struct Switching {
        /// The switches and their links. By default there is one switch.
        topology: Option<Placed<AnyTopology>>,
        /// How a switch picks among the shortest paths: by flow, or by load for each packet.
        routing: RoutingName = "ecmp",
        /// How long routes take to follow a link or switch that goes down or comes up.
        reroute_after: Time = "1ms",
        /// With `per_leaf`, RoCE between leaves is routed.
        subnets: Subnets = "one",
        /// What each switch can hold.
        buffer: Buffer = "unlimited",
        /// The RoCE priorities that have PFC. By default, all.
        lossless: Option<OneOrList<Integer<u8, 0, 7>, 0>>,
        /// `none`, `dcqcn`, or an object with DCQCN's parameters.
        congestion_control: NameOr<Control, DcqcnKeys<'a>> = "none",
    }

    pub(super) struct Topology {
        kind: Inline<Type<'a>>,
    }

    pub(super) struct Uplinks {
        /// Of the links between switches. By default, the fabric's.
        uplink_bandwidth: Option<Bandwidth>,
    }

    pub(super) struct LeafSpine {
        /// The hosts fill them evenly, in order.
        leaves: Count<1>,
        /// How many there are.
        spines: Count<0>,
        uplinks: Inline<Uplinks<'a>>,
    }

    pub(super) struct FatTree {
        /// The ports of each switch: an even number. It has room for k × k × k / 4 hosts.
        k: Integer<usize, 2, LARGEST_K>,
        uplinks: Inline<Uplinks<'a>>,
    }

    pub(super) struct Rail {
        /// By default, as many as a host has ports.
        rails: Option<Count<1>>,
        /// A multiple of the rails. By default, one for each.
        leaves: Option<Count<1>>,
        /// With none, the rails do not meet.
        spines: Count<0> = 1,
        uplinks: Inline<Uplinks<'a>>,
    }

    pub(super) struct Listed {
        /// Their names.
        switches: List<SwitchName, 1, MAX_SWITCHES>,
        /// Each joins a switch to another, or to a host. If none names a host, the hosts fill the switches evenly.
        links: List<NameOr<Ends, CableKeys<'a>>, 0, MAX_LINKS> = [],
        uplinks: Inline<Uplinks<'a>>,
    }

    pub(super) struct CableKeys {
        /// Two names: of switches, or one of host, host/device or host/device:port.
        ends: Ends,
        /// In place of the usual.
        bandwidth: Option<Bandwidth>,
        /// From end to end. By default, half of the fabric's.
        latency: Option<Time>,
    }

    pub(super) struct DcqcnKeys {
        /// The only kind there is.
        kind as "type": Control = "dcqcn",
        /// A shorter queue marks nothing.
        kmin: Option<Bytes>,
        /// A longer queue marks everything.
        kmax: Option<Bytes>,
        /// The share that is marked just below `kmax`.
        pmax: Option<Share>,
        /// The gain of α.
        g: Option<Share>,
        /// The least time between a queue pair's CNPs.
        cnp_interval: Option<Time>,
        /// α decays each time that this passes without a CNP.
        alpha_interval: Option<Span>,
        /// The rate rises each time that this does.
        increase_interval: Option<Span>,
        /// The target rate's step, after five rounds of fast recovery.
        additive_step: Option<Bandwidth>,
        /// Its step after five more.
        hyper_step: Option<Bandwidth>,
        /// No cut goes below this.
        min_rate: Option<Bandwidth>,
    }
}

keywords! {
    RoutingName: Routing = "routing", [("ecmp", Routing::Ecmp), ("adaptive", Routing::Adaptive)];
    Subnets: bool = "choice of subnets", [("one", false), ("per_leaf", true)];
    Control: bool = "congestion control", [("none", false), ("dcqcn", true)];
    GidTable: bool = "GID table", [("minimal", false), ("full", true)];
}

shapes! {
    SwitchName: &'a str = |node| node.name(&['/', ':']), schema::name("/:");
    Buffer: Option<u64> = buffer, json!({ "anyOf": [
        schema::words(["unlimited"]), { "type": "integer" }, schema::quantity(super::units::SIZES, &["32MiB"]),
    ] });
    Ends: [&'a str; 2] = ends, json!({
        "type": "array", "items": { "type": "string" }, "minItems": 2, "maxItems": 2,
    });
}

fn buffer(node: Node<'_>) -> Result<Option<u64>> {
    let is_unlimited = node.text().is_ok_and(|text| text.trim().eq_ignore_ascii_case("unlimited"));
    (!is_unlimited).then(|| Bytes::read(node)).transpose()
}

fn ends<'a>(node: Node<'a>) -> Result<[&'a str; 2]> {
    match node.list().as_deref() {
        Ok([a, b]) => Ok([a.text()?.trim(), b.text()?.trim()]),
        _ => Err(node.invalid("should be a link's two ends, as in [\"leaf1\", \"spine1\"]")),
    }
}

/// One with a `type`, or a listed one without.
pub(super) enum AnyTopology {}

impl<'a> Shape<'a> for AnyTopology {
    type Value = Type<'a>;

    fn read(node: Node<'a>) -> Result<Type<'a>> {
        let entries = node.entries()?;
        let has = |key| entries.iter().any(|entry| entry.key().eq_ignore_ascii_case(key));
        match (has("type"), has("switches") || has("links")) {
            (true, _) => Topology::read(node).map(|topology| topology.kind),
            (false, true) => Listed::read(node).map(Type::Listed),
            (false, false) => {
                Err(node
                    .problem("the topology needs a \"type\": leaf_spine, fat_tree, rail or listed"))
            }
        }
    }

    fn schema(definitions: &mut Definitions) -> Value {
        json!({ "anyOf": [Topology::schema(definitions), Listed::schema(definitions)] })
    }
}

impl<'a> Switching<'a> {
    /// There are none if the ideal switch will do. They come with the place to blame for them.
    pub fn switches(&self) -> Option<(Node<'a>, Switches)> {
        let (wiring, uplink_bandwidth) = self.topology.as_ref().map(|(_, it)| it.wiring()).unzip();
        let switches = Switches {
            wiring: wiring.unwrap_or(Wiring::OneSwitch),
            uplink_bandwidth: uplink_bandwidth.flatten(),
            routing: self.routing,
            reroute_after: self.reroute_after,
            subnet_per_leaf: self.subnets,
            buffer: self.buffer,
            lossless: self.lossless.clone(),
            dcqcn: match &self.congestion_control {
                NameOr::Name(is_on) => is_on.then(Dcqcn::default),
                NameOr::Object(keys) => keys.kind.then(|| keys.dcqcn()),
            },
        };
        let node = self.topology.as_ref().map_or(self.node, |(node, _)| *node);
        (switches != Switches::default()).then_some((node, switches))
    }
}

impl Type<'_> {
    fn wiring(&self) -> (Wiring, Option<u64>) {
        let (wiring, uplinks) = match *self {
            Self::LeafSpine(LeafSpine { leaves, spines, ref uplinks, .. }) => {
                (Wiring::LeafSpine { leaves, spines }, uplinks)
            }
            Self::FatTree(FatTree { k, ref uplinks, .. }) => (Wiring::FatTree { k }, uplinks),
            Self::Rail(Rail { rails, leaves, spines, ref uplinks, .. }) => {
                (Wiring::Rail { rails, leaves, spines }, uplinks)
            }
            Self::Listed(Listed { ref switches, ref links, ref uplinks, .. }) => {
                let switches = switches.iter().map(|name| (*name).into()).collect();
                (Wiring::Listed { switches, links: links.iter().map(cable).collect() }, uplinks)
            }
        };
        (wiring, uplinks.uplink_bandwidth)
    }
}

fn cable(written: &NameOr<[&str; 2], CableKeys<'_>>) -> Cable {
    match written {
        NameOr::Name(ends) => Cable::from(*ends),
        NameOr::Object(keys) => {
            let mut cable = Cable::from(keys.ends);
            (cable.bandwidth, cable.latency) = (keys.bandwidth, keys.latency);
            cable
        }
    }
}

impl DcqcnKeys<'_> {
    fn dcqcn(&self) -> Dcqcn {
        let usual = Dcqcn::default();
        macro_rules! given_or_usual {
            ($($key:ident)*) => { Dcqcn { $($key: self.$key.unwrap_or(usual.$key),)* } };
        }
        given_or_usual!(
            kmin kmax pmax g cnp_interval alpha_interval increase_interval additive_step hyper_step
            min_rate
        )
    }
}
