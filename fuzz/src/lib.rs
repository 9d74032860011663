//! The bodies of the fuzz targets. Each module's `run` takes any bytes, and panics if verbsim breaks
//! a promise on them. `cargo test` replays `corpus/` through them.

mod input;
#[path = "../../transports/tests/programs/mod.rs"]
mod programs;

mod bench;
mod puppet;

pub mod decisions;
pub mod mailbox;
pub mod netlink;
pub mod packets;
pub mod peers;
pub mod ring;
pub mod scenario;
pub mod syscalls;
pub mod topology;
pub mod verbs;

/// Makes a binary of a module: a libFuzzer target under `cargo fuzz`, and otherwise a program that
/// replays the files that it is given.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| $crate::$name::run(bytes));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            for path in std::env::args_os().skip(1) {
                $crate::$name::run(&std::fs::read(path)?);
            }
            Ok(())
        }
    };
}

#[cfg(test)]
mod corpus {
    use std::{fs, panic, path::Path};

    fn replay(target: &str, run: fn(&[u8])) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
        let mut files: Vec<_> =
            fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
        assert!(!files.is_empty(), "{target} has no corpus");
        files.retain(|file| panic::catch_unwind(|| run(&fs::read(file).unwrap())).is_err());
        assert!(files.is_empty(), "these inputs fail: {files:#?}");
    }

    macro_rules! replay {
        ($($target:ident),*) => {$(
            #[test]
            fn $target() {
                replay(stringify!($target), crate::$target::run);
            }
        )*};
    }

    replay!(decisions, mailbox, netlink, packets, peers, ring, scenario, syscalls, topology, verbs);
}
