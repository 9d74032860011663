//! The scenarios that every verbsim carries.

macro_rules! bundle {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../bundled/", $name, ".json")))),*]
    };
}

/// Each one's name and text.
pub(super) const BUNDLED: &[(&str, &str)] = bundle![
    "boot-link",
    "cm-lost-handshake",
    "incast",
    "multicast-loss",
    "multicast-mtu",
    "rc-dead-peer",
    "rc-failover",
    "rc-lossy",
    "rendezvous",
    "ring-partition",
    "routed-hop-limit",
    "spine-failure",
];
