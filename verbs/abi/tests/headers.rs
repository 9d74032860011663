//! Holds every declaration to the installed headers, by compiling assertions in C.

use std::process::Command;

use verbsim_abi::manifest::{Declaration, Field};

const PRELUDE: &str = "
#include <stddef.h>
#include <infiniband/ib.h>
#include <rdma/rdma_verbs.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#undef ibv_query_port
typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef size_t usize; typedef int c_int; typedef void c_void;
";

/// The C spelling of a Rust type that a function takes or gives.
fn c_type(rust: &str) -> String {
    let rust = rust.trim();
    if let Some(target) = rust.strip_prefix("*mut") {
        format!("{} *", c_type(target))
    } else if let Some(target) = rust.strip_prefix("*const") {
        format!("{} const *", c_type(target))
    } else if rust.starts_with('u') || rust.starts_with("c_") {
        rust.into()
    } else {
        format!("{} {rust}", if rust == "ibv_gid" { "union" } else { "struct" })
    }
}

/// The condition that `pointer` points to a function of the Rust type `signature`.
fn has_signature(pointer: &str, signature: &str) -> String {
    let (parameters, result) = signature.split_once('(').unwrap().1.split_once(')').unwrap();
    let parameters = match parameters.trim() {
        "" => "void".into(),
        list => list.split(',').map(c_type).collect::<Vec<_>>().join(", "),
    };
    let result = result.split_once("->").map_or("void".into(), |(_, result)| {
        c_type(result.trim_end_matches(|c: char| c == '>' || c == ',' || c.is_whitespace()))
    });
    format!("__builtin_types_compatible_p(typeof({pointer}), {result} (*)({parameters}))")
}

fn field_conditions(record: &str, field: &Field) -> Vec<String> {
    let name = field.name.trim_start_matches("r#");
    let member = format!("(({record} *)0)->{name}");
    let mut conditions = vec![
        format!("offsetof({record}, {name}) == {}", field.offset),
        format!("sizeof({member}) == {}", field.size),
    ];
    if field.rust_type.contains("extern") {
        conditions.push(has_signature(&member, field.rust_type));
    }
    conditions
}

fn conditions(declaration: &Declaration) -> Vec<String> {
    match declaration {
        Declaration::Type { name, size, align, fields } => {
            [format!("sizeof({name}) == {size}"), format!("_Alignof({name}) == {align}")]
                .into_iter()
                .chain(fields.iter().flat_map(|field| field_conditions(name, field)))
                .collect()
        }
        Declaration::Constant { name, value } => vec![format!("{name} == {value}")],
        Declaration::Function { name, signature } => {
            vec![has_signature(&format!("&{name}"), signature)]
        }
    }
}

/// The compiler's complaints, if any of the conditions is false.
fn compile(conditions: &[String]) -> Result<(), String> {
    let assertions = conditions.iter().map(|it| format!("_Static_assert({it}, \"{it}\");\n"));
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&source, PRELUDE.to_owned() + &assertions.collect::<String>()).unwrap();
    let mut cc = Command::new("cc");
    let output = cc.arg("-fsyntax-only").arg(source.path()).output().expect("cannot run cc");
    if output.status.success() {
        return Ok(());
    }
    Err(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
#[ignore = "needs libibverbs-dev and librdmacm-dev"]
fn every_declaration_matches_the_headers() {
    let conditions: Vec<String> = verbsim_abi::declarations().flat_map(conditions).collect();
    println!("{} conditions", conditions.len());
    assert!(conditions.contains(&"offsetof(struct ibv_wc, byte_len) == 20".into()));
    compile(&conditions).unwrap_or_else(|complaints| panic!("{complaints}"));
}

#[test]
#[ignore = "needs libibverbs-dev and librdmacm-dev"]
fn a_wrong_declaration_of_each_kind_is_caught() {
    const MISPLACED: Field = Field { name: "lkey", rust_type: "u32", offset: 8, size: 4 };
    const NARROW: Field = Field { name: "addr", rust_type: "u32", offset: 0, size: 4 };
    let sge = |size, fields| Declaration::Type { name: "struct ibv_sge", size, align: 8, fields };
    for wrong in [
        sge(24, &[]),
        sge(16, &[MISPLACED]),
        sge(16, &[NARROW]),
        Declaration::Constant { name: "IBV_QPT_RC", value: 3 },
        Declaration::Function { name: "ibv_dealloc_pd", signature: "fn(*mut ibv_mr) -> c_int" },
    ] {
        let complaints = compile(&conditions(&wrong)).expect_err("it was accepted");
        assert!(complaints.to_lowercase().contains("static assertion failed"), "{complaints}");
    }
}
