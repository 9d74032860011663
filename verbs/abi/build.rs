//! Tells dependents' build scripts where this crate's source is: the drop-in library compiles it.

fn main() {
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("cargo names the package's folder");
    println!("cargo::metadata=source={folder}/src");
    println!("cargo::rerun-if-changed=build.rs");
}
