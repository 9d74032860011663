//! The symbols of newer rdma-core, and what becomes of a library that wants one which is missing.

use std::process::Command;

use serde_json::{Value, json};

use crate::cm::compiled;
use crate::fixture::{LINK_LAYERS, Sandbox};

/// Each release since rdma-core 34 that changed what providers link to.
const RELEASES: [u32; 5] = [34, 57, 59, 64, 65];

/// Loads a plug-in and, as programs do, carries on in silence without it.
const LOADER: &str = "#include <dlfcn.h>\n#include <stdio.h>\n\
    int main(void) { puts(dlopen(\"./plugin.so\", RTLD_NOW) ? \"loaded\" : \"skipped\"); }";

fn cc(sandbox: &Sandbox, args: &str) {
    let mut cc = Command::new("cc");
    let output = cc.args(args.split(' ')).current_dir(sandbox.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Builds `plugin.so` and `bin/linked` against a libibverbs that has these functions in this version.
fn built_against(version: &str, functions: &[&str], hash_style: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let each = |text: &str| String::from_iter(functions.iter().map(|it| text.replace('@', it)));
    sandbox.write("verbs.c", each("void @(void) {}"));
    sandbox.write("verbs.map", format!("{version} {{ *; }};"));
    sandbox.write(
        "user.c",
        format!("{} int main(void) {{ {} }}", each("void @(void);"), each("@();")),
    );
    sandbox.write("loader.c", LOADER);
    cc(
        &sandbox,
        "-shared -o verbs.so verbs.c -Wl,-soname,libibverbs.so.1,--version-script=verbs.map",
    );
    cc(
        &sandbox,
        &format!("-shared -fPIC -o plugin.so user.c verbs.so -Wl,--hash-style={hash_style}"),
    );
    cc(&sandbox, "-o bin/linked user.c verbs.so");
    cc(&sandbox, "-o bin/loader loader.c -ldl");
    sandbox
}

/// What the loader printed, and what the report names.
fn load(sandbox: &Sandbox, clock: &str) -> (String, Value) {
    let output = sandbox.exec(&["--clock", clock, "loader"]);
    let said = output.stderr.lines().next().unwrap().into();
    (said, output.passes()["unsupported_calls"].take())
}

#[test]
#[ignore = "needs a C compiler"]
fn a_provider_of_any_release_loads() {
    for release in RELEASES {
        let functions =
            [&format!("verbs_register_driver_{release}"), "ibv_cmd_reg_mr", "execute_ioctl"];
        let sandbox = built_against(&format!("IBVERBS_PRIVATE_{release}"), &functions, "gnu");
        assert_eq!(load(&sandbox, "virtual"), ("loaded".into(), json!([])), "{release}");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn a_plug_in_that_cannot_load_is_named_with_what_it_lacks() {
    for (version, functions, hash_style, lacks) in [
        ("IBVERBS_1.1", &["ibv_alloc_pd", "ibv_new"][..], "sysv", "ibv_new@IBVERBS_1.1"),
        ("IBVERBS_9.9", &["ibv_alloc_pd"], "gnu", "ibv_alloc_pd@IBVERBS_9.9"),
        ("V", &["a", "b", "c", "d", "e"], "gnu", "a@V, b@V, c@V and 2 more"),
    ] {
        let sandbox = built_against(version, functions, hash_style);
        let path = |name| sandbox.path(name).canonicalize().unwrap();
        let named = |name| json!([format!("{lacks} (needed by {})", path(name).display())]);
        for clock in ["virtual", "real"] {
            assert_eq!(load(&sandbox, clock), ("skipped".into(), named("plugin.so")), "{clock}");
        }
        assert_eq!(sandbox.exec(&["linked"]).fails()["unsupported_calls"], named("bin/linked"));
    }
}

/// The report trusts the lists, and a linker may drop a version in silence.
#[test]
#[ignore = "needs a C compiler"]
fn the_loader_finds_every_listed_symbol_under_its_version() {
    let lists = [
        include_str!("../../../exec/dropin/symbols/ibverbs.txt"),
        include_str!("../../../exec/dropin/symbols/rdmacm.txt"),
    ];
    let mut checks = String::new();
    for line in lists.iter().flat_map(|list| list.lines()).filter(|line| !line.starts_with('#')) {
        let (node, symbol) = line.split_once(' ').unwrap();
        for release in RELEASES {
            let node = node.replace('*', &release.to_string());
            checks += &format!("assert(dlvsym(0, {symbol:?}, {node:?}) && dlsym(0, {symbol:?}));");
        }
    }
    let sandbox = Sandbox::new();
    let headers = "#define _GNU_SOURCE\n#include <assert.h>\n#include <dlfcn.h>";
    sandbox.write("all.c", format!("{headers}\nint main(void) {{ {checks} }}"));
    cc(&sandbox, "-o bin/all all.c -ldl");
    sandbox.exec(&["all"]).passes();
}

#[test]
#[ignore = "needs librdmacm-dev"]
fn the_calls_of_newer_releases_are_as_their_manual_has_them() {
    let sandbox = compiled(include_str!("symbols.c"));
    for layer in LINK_LAYERS {
        let options = ["--strict", "--link-layer", layer, "--bandwidth", "25Gbps", "--hosts", "2"];
        let report = sandbox.exec(&[&options[..], &["program"]].concat()).passes();
        let lacking = ["ibv_query_comp_cntr_caps"];
        assert_eq!(report["unsupported_calls"], json!(lacking));
    }
}
