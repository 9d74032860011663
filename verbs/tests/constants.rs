//! Holds the numbers in `src/types` to the C headers.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use verbsim_verbs::raw::SendFlags;
use verbsim_verbs::*;

/// A type's name, and each of its values under its C name.
type Values = (&'static str, Vec<(String, i64)>);

macro_rules! enums {
    ($($name:ident $prefix:literal,)*) => {[$((
        stringify!($name),
        (0..=0xFFFF)
            .filter_map($name::from_raw)
            .map(|value| (format!("{}{value}", $prefix), value.to_raw().into()))
            .collect(),
    )),*]};
}

macro_rules! flags {
    ($($name:ident $prefix:literal,)*) => {[$((
        stringify!($name),
        <$name as bitflags::Flags>::FLAGS
            .iter()
            .map(|flag| (format!("{}{}", $prefix, flag.name()), flag.value().bits().into()))
            .collect(),
    )),*]};
}

fn types() -> Vec<Values> {
    let enums = enums! {
        AsyncEventKind "IBV_EVENT_", CmEventKind "RDMA_CM_EVENT_", GidType "IBV_GID_TYPE_",
        LinkLayer "IBV_LINK_LAYER_", MigrationState "IBV_MIG_", Mtu "IBV_MTU_", MwType "IBV_MW_",
        PortSpace "RDMA_PS_", PortState "IBV_PORT_", QpState "IBV_QPS_", QpType "IBV_QPT_",
        WcOpcode "IBV_WC_", WcStatus "IBV_WC_",
    };
    let flags = flags! {
        Access "IBV_ACCESS_", DeviceCaps "IBV_DEVICE_", QpAttrMask "IBV_QP_",
        SendFlags "IBV_SEND_", WcFlags "IBV_WC_",
    };
    enums.into_iter().chain(flags).collect()
}

#[test]
#[ignore = "needs libibverbs-dev and librdmacm-dev"]
fn every_number_is_that_of_the_headers() {
    let singles = [
        ("RDMA_UDP_QKEY".into(), QKey::CM_UDP.0.into()),
        ("RDMA_MAX_RESP_RES".into(), ConnParam::MAX_DEPTH.into()),
        ("RDMA_MAX_INIT_DEPTH".into(), ConnParam::MAX_DEPTH.into()),
    ];
    // From rdma-core 65's `rdma_cma.h`, since the installed one may be older.
    let mut source = String::from(
        "#include <rdma/rdma_cma.h>
        #define RDMA_CM_EVENT_ADDRINFO_RESOLVED 16
        #define RDMA_CM_EVENT_ADDRINFO_ERROR 17
        #define RDMA_CM_EVENT_USER 18\n",
    );
    for (name, value) in types().into_iter().flat_map(|(_, values)| values).chain(singles) {
        // In C that is a kind of transport, whose link layer is Ethernet.
        if name.to_uppercase() == "IBV_LINK_LAYER_IWARP" {
            continue;
        }
        let name = name.to_uppercase().replace("LAYER_ROCE", "LAYER_ETHERNET");
        source += &format!("_Static_assert({name} == {value}, \"{name}\");\n");
    }
    let mut cc = Command::new("cc");
    let mut cc = cc.args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    cc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(cc.wait().unwrap().success());
}

#[test]
fn no_enum_or_set_of_flags_is_left_out() {
    let mut found = BTreeSet::new();
    for folder in ["src/types", "src/raw"] {
        for file in fs::read_dir(format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let source = fs::read_to_string(file.unwrap().path()).unwrap();
            for (opening, keyword) in [("c_enum! {", "pub enum "), ("bitflags! {", "pub struct ")] {
                for body in source.split(opening).skip(1) {
                    let name = body.split_once(keyword).unwrap().1;
                    found.insert(name.split([' ', ':']).next().unwrap().to_owned());
                }
            }
        }
    }
    assert_eq!(found, types().iter().map(|(name, _)| name.to_string()).collect());
}

#[test]
fn errnos_are_those_of_the_c_library() {
    macro_rules! same {
        ($($name:ident)*) => {{
            $(assert_eq!(Errno::$name.0, libc::$name, stringify!($name));)*
            BTreeSet::from([$(libc::$name),*])
        }};
    }
    let checked = same!(
        EPERM ENOENT EINTR EIO EBADF EAGAIN ENOMEM EACCES EFAULT EBUSY EXDEV ENODEV EINVAL EDEADLK
        ENOSYS ENODATA EMSGSIZE EOPNOTSUPP EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH
        ENETRESET ECONNRESET EISCONN ETIMEDOUT ECONNREFUSED EHOSTUNREACH ECANCELED EPIPE ENOTCONN
    );
    let named = (0..4096).filter(|&code| Errno(code).to_string().starts_with('E'));
    assert_eq!(checked, named.collect());
}
