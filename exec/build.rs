//! Sets `cfg(supported)` on the one platform for which there is a drop-in library.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(supported)");
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-cfg=supported");
    }
}
