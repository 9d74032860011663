//! Reading a host's `devices`.

use verbsim_sim::{DeviceConfig, MAX_PORTS_PER_HOST, Profile};
use verbsim_verbs::PKey;

use super::error::Result;
use super::node::Node;
use super::object::keys;
use super::scalars::{Integer, Size};
use super::schema;
use super::shape::{List, NameOr, Placed, as_printed, keywords, shapes};
use super::suggest::quote;
use crate::{limits, scenario};

pub(super) type DeviceList<'a> = List<Placed<NameOr<DeviceName, Device<'a>>>>;

shapes! {
    DeviceName: &'a str = |node| node.name(&['/', ':']), schema::name("/:");
}

keywords! {
    ProfileName: Profile = "profile", as_printed(Profile::ALL);
}

keys! {
    pub(super) struct Device {
        /// What programs and faults call it.
        name: DeviceName,
        /// How many ports it has.
        ports: Integer<u8, 1, { MAX_PORTS_PER_HOST as u64 }> = 1,
        /// The adapter that it is like, in place of the fabric's.
        profile: Option<ProfileName>,
        /// What it reports and enforces, in place of the usual.
        limits: Limits<'a> = {},
        /// Its table of partition keys, such as ["0xFFFF", "0x8001"].
        pkeys: Option<List<Integer<u16, 0, 0xFFFF>, 1, { limits::PKEYS }>>,
    }
}

/// The C structure holds them as `int`.
type Count = Integer<u32, 0, { i32::MAX as u64 }>;

/// Each key is the field of `DeviceLimits` of that name.
macro_rules! device_limits {
    ($(#[doc = $doc:literal] $limit:ident: $shape:ty,)*) => {
        keys! {
            pub(super) struct Limits {
                $(#[doc = $doc] $limit: Option<$shape>,)*
                /// The most bytes in an inline send.
                max_inline: Option<Size<u32, 4096>>,
            }
        }

        impl Limits<'_> {
            fn apply(self, config: DeviceConfig) -> DeviceConfig {
                let config = config.limits(|all| {
                    $(all.$limit = self.$limit.unwrap_or(all.$limit);)*
                });
                self.max_inline.into_iter().fold(config, DeviceConfig::max_inline)
            }
        }
    };
}

device_limits! {
    /// The most protection domains.
    max_pd: Count,
    /// The most memory regions.
    max_mr: Count,
    /// The most bytes in a memory region.
    max_mr_size: Size<u64, { u64::MAX }>,
    /// The most memory windows.
    max_mw: Count,
    /// The most completion queues.
    max_cq: Count,
    /// The most entries in a completion queue.
    max_cqe: Count,
    /// The most queue pairs.
    max_qp: Count,
    /// The most work requests in a queue.
    max_qp_wr: Count,
    /// The most scatter or gather entries in a work request.
    max_sge: Count,
    /// The most READs and atomics that a queue pair serves at once.
    max_qp_rd_atom: Count,
    /// The most READs and atomics that a queue pair has outstanding.
    max_qp_init_rd_atom: Count,
    /// The most address handles.
    max_ah: Count,
    /// The most shared receive queues.
    max_srq: Count,
    /// The most work requests in a shared receive queue.
    max_srq_wr: Count,
    /// The most scatter entries in a request to a shared receive queue.
    max_srq_sge: Count,
    /// The most multicast groups.
    max_mcast_grp: Count,
    /// The most queue pairs attached to a multicast group.
    max_mcast_qp_attach: Count,
}

/// The name that is `index` after `first`: `mlx5_1` follows `mlx5_0`, and `hca1` follows `hca`.
pub(super) fn nth_name(first: &str, index: usize) -> String {
    /// So that the number always fits.
    const MOST_DIGITS: usize = 9;
    if index == 0 {
        return first.into();
    }
    let width = first.bytes().rev().take_while(u8::is_ascii_digit).take(MOST_DIGITS).count();
    let (stem, digits) = first.split_at(first.len() - width);
    format!("{stem}{:0width$}", digits.parse().unwrap_or(0) + index)
}

pub(super) fn check(
    written: Vec<(Node<'_>, NameOr<&str, Device<'_>>)>,
    profile: Option<Profile>,
) -> Result<Vec<scenario::Device>> {
    let mut devices: Vec<scenario::Device> = Vec::new();
    let mut ports = 0;
    for (node, device) in written {
        let device = match device {
            NameOr::Name(name) => scenario::Device::new(name.into(), profile),
            NameOr::Object(device) => device.configure(profile),
        };
        if devices.iter().any(|other| other.name == device.name) {
            let name = quote(&device.name);
            return Err(node.problem(format!("duplicate device {name}; rename one")));
        }
        ports += usize::from(device.ports);
        if ports > MAX_PORTS_PER_HOST {
            let message = format!("this is over the limit of {MAX_PORTS_PER_HOST} ports on a host");
            return Err(node.problem(message));
        }
        devices.push(device);
    }
    Ok(devices)
}

impl Device<'_> {
    fn configure(self, of_fabric: Option<Profile>) -> scenario::Device {
        let plain = scenario::Device::new(self.name.into(), self.profile.or(of_fabric));
        let mut config = self.limits.apply(plain.config.ports(self.ports));
        if let Some(pkeys) = self.pkeys {
            config = config.pkeys(Vec::from_iter(pkeys.into_iter().map(PKey)));
        }
        scenario::Device { ports: self.ports, config, ..plain }
    }
}
