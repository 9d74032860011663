//! Compiles this crate's own source into the shared objects that the crate then embeds.
//!
//! `cargo install` installs only binaries, so the library has to travel inside one.

#[path = "src/symbols.rs"]
mod symbols;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const LIBRARY: &str = "libibverbs.so.1";
/// Empty objects that depend on the library. Once loaded, they answer to its other names.
const ALIASES: [&str; 3] = ["librdmacm.so.1", "libibverbs.so", "librdmacm.so"];

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    let abi = PathBuf::from(variable("DEP_VERBSIM_ABI_SOURCE"));
    println!("cargo::rustc-check-cfg=cfg(preloaded)");
    for input in [Path::new("src"), Path::new("symbols"), &abi] {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    if variable("TARGET") != "x86_64-unknown-linux-gnu" {
        return;
    }

    let (symbols, mut seen) = (symbols::versioned(), BTreeSet::new());
    let (defaults, others): (Vec<_>, Vec<_>) =
        symbols.iter().copied().partition(|(_, symbol)| seen.insert(*symbol));
    write(&out.join("versions.s"), &directives(&defaults, &others));

    // Its digest reads every byte that a program posts, so it is optimised in any profile.
    run(rustc(&out, "verbsim_abi", "rlib").arg("-Copt-level=2").arg(abi.join("lib.rs")));
    run(rustc(&out, "verbsim_dropin", "staticlib")
        .args((variable("PROFILE") == "release").then_some("-Clto"))
        .args(["src/lib.rs", "--cfg=preloaded", "--extern=verbsim_abi", "-L"])
        .arg(&out));

    write(&out.join("library.map"), &version_script(&defaults, true));
    write(&out.join("alias.map"), &version_script(&defaults, false));
    // The first member of the archive holds all of this crate, and the rest come as needed.
    let linker = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    run(link(&linker, &out, LIBRARY, "library.map")
        .args(["-Wl,--undefined=verbsim_move_to_host", "libverbsim_dropin.a"])
        .args(["-Wl,--gc-sections,--no-undefined,--no-undefined-version,-Bsymbolic,-z,now"])
        .args(["-Wl,--strip-debug,--discard-all,--as-needed", "-lpthread", "-ldl"])
        // Nothing here unwinds, so no program need load the shared unwinder for `std`'s sake.
        // zig, which links for an older glibc than the machine's, heeds only the second.
        .args(["-static-libgcc", "-lgcc_eh"]));
    // zig cannot make these. They use nothing of glibc's, so the machine's own linker will do.
    let linker = if linker.contains("zigcc") { "cc" } else { &linker };
    for alias in ALIASES {
        // With no code, fewer segments are enough, and are quicker to load.
        let options = "-Wl,--no-as-needed,-z,noseparate-code,-z,norelro";
        run(link(linker, &out, alias, "alias.map").args(["-nostdlib", options, LIBRARY]));
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn write(path: &Path, text: &str) {
    fs::write(path, text).expect("the build folder is writable");
}

fn rustc(out: &Path, name: &str, kind: &str) -> Command {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["--edition=2024", "--crate-name", name, "--crate-type", kind]);
    rustc.args(["--target", &variable("TARGET"), "--out-dir"]).arg(out);
    // Thread cancellation unwinds through these frames, which need tables but no landing pads.
    rustc.args(["-Cpanic=abort", "-Cforce-unwind-tables=yes", "-Ccodegen-units=1"]);
    rustc.arg(if variable("PROFILE") == "release" { "-Copt-level=2" } else { "-Copt-level=0" });
    rustc
}

fn link(linker: &str, out: &Path, name: &str, script: &str) -> Command {
    let mut cc = Command::new(linker);
    cc.current_dir(out).args(["-shared", "-o", name]);
    cc.arg(format!("-Wl,-soname,{name},--version-script={script},-z,noexecstack"));
    cc
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{messages}");
    messages.lines().for_each(|line| println!("cargo::warning={line}"));
}

/// A version script gives a symbol one version. Only its own object can give it more, and must then
/// name the default too: `@@@` does that in place of the plain name.
fn directives(defaults: &[(&str, &str)], others: &[(&str, &str)]) -> String {
    let directive =
        |(node, symbol): &(&str, &str), at| format!(".symver {symbol}, {symbol}{at}{node}\n");
    let shared = defaults.iter().filter(|it| others.iter().any(|other| other.1 == it.1));
    shared
        .map(|it| directive(it, "@@@"))
        .chain(others.iter().map(|it| directive(it, "@")))
        .collect()
}

/// The hooks are in no node, so each stands in for every version of libc's function.
fn version_script(symbols: &[(&str, &str)], with_symbols: bool) -> String {
    let mut nodes = BTreeMap::<&str, String>::new();
    for (node, symbol) in symbols {
        let members = nodes.entry(node).or_default();
        if with_symbols {
            write!(members, " {symbol};").expect("a string takes any text");
        }
    }
    let nodes = nodes.iter().map(|(node, members)| format!("{node} {{{members} }};\n"));
    nodes.collect::<String>() + "VERBSIM { local: _R*; _ZN*17h*E; rust_*; __rust*; };\n"
}
