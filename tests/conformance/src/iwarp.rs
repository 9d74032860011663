//! The cases that are about the verbs and rdma_cm, and not about InfiniBand's transport beneath them.

/// The starts of their names, by subject.
const NEUTRAL: &[(&str, &[&str])] = &[
    (
        "device",
        &[
            "port_numbers",
            "granted_sizes",
            "max_qp_wr",
            "max_sge",
            "max_inline",
            "max_cqe",
            "max_srq_sizes",
        ],
    ),
    ("post", &["unsignaled_success", "inline_write"]),
    (
        "memory",
        &[
            "remote_write_needs",
            "remote_read_alone",
            "local_read",
            "relaxed",
            "keys_are",
            "whole_region",
            "rereg_checks",
        ],
    ),
    ("teardown", &["cq_with_", "srq_with_", "channel_with_", "pd_with_"]),
    (
        "rc",
        &[
            "send_lengths",
            "write_lengths",
            "read_lengths",
            "empty_write",
            "empty_read",
            "gather_and_scatter",
            "one_sided",
            "read_follows",
            "send_follows",
            "fence_protects",
            "fence_forwards",
        ],
    ),
    ("cm", &["connects", "addresses", "ports", "reuse_address", "migration", "destroy_"]),
    (
        "cm_address",
        &[
            "wildcard_",
            "localhost_takes",
            "shared_port",
            "listener_",
            "families_",
            "mapped_",
            "route_",
        ],
    ),
];

pub fn applies(case: &str) -> bool {
    let (subject, name) = case.split_once('.').unwrap_or_default();
    let mut starts =
        NEUTRAL.iter().filter(|(it, _)| *it == subject).flat_map(|(_, starts)| *starts);
    starts.any(|start| name.starts_with(start))
}
