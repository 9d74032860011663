//! Reading the `exec` workload.

use std::collections::BTreeMap;

use serde_json::json;

use super::error::Result;
use super::node::Node;
use super::object::keys;
use super::scalars::{Flag, Integer, Reference};
use super::shape::{List, Placed, Shape, shapes};
use super::suggest::quote;
use super::words;
use crate::scenario::ExecSettings;

type Environment = BTreeMap<String, String>;

keys! {
    pub(super) struct Exec {
        /// The host that the program runs on.
        host: Reference,
        /// A list of words, or one string to split into them. No shell runs it.
        command: Command,
        /// Variables to add to verbsim's own environment.
        env: Variables = {},
        /// The working directory. By default, verbsim's own.
        cwd: Option<Word>,
        /// It passes if it is still running when the other workloads have ended, and then gets
        /// SIGTERM.
        background: Flag = false,
        /// The exit status that passes. By default, 0.
        status: Option<Placed<Integer<u8, 0, 255>>>,
    }
}

shapes! {
    Word: String = text, json!({ "type": ["string", "number"] });
    Command: (Vec<String>, Environment) = command, json!({
        "type": ["string", "number", "array"],
        "items": { "type": ["string", "number"] },
        "minItems": 1,
    });
    Variables: Environment = environment, json!({
        "type": "object",
        "additionalProperties": { "type": ["string", "number"] },
    });
}

impl Exec<'_> {
    pub fn settings(self) -> Result<ExecSettings> {
        let Self { command: (argv, assigned), mut env, cwd, background, status, .. } = self;
        env.extend(assigned);
        if let (Some((node, _)), true) = (status, background) {
            return Err(node.problem("a background program must not exit, so it has no \"status\""));
        }
        let status = status.map_or(0, |(_, status)| status);
        Ok(ExecSettings {
            argv,
            env,
            unset: Vec::new(),
            cwd: cwd.map(Into::into),
            status,
            background,
        })
    }
}

/// The words, and the variables that a command in one string sets before them.
fn command(node: Node<'_>) -> Result<(Vec<String>, Environment)> {
    let (mut argv, mut env) = (Vec::new(), Environment::new());
    if node.is_list() {
        argv = List::<Word>::read(node)?;
    } else {
        for word in words::split(&text(node)?).map_err(|why| node.invalid(why))? {
            match words::assignment(&word) {
                Some(variable) if argv.is_empty() => env.extend([variable]),
                _ => argv.push(word),
            }
        }
    }
    match argv.first() {
        Some(program) if !program.is_empty() => Ok((argv, env)),
        _ => Err(node.invalid("names no program")),
    }
}

fn environment(node: Node<'_>) -> Result<Environment> {
    let mut env = Environment::new();
    for entry in node.entries()? {
        let name = entry.key();
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(entry.problem(format!("{} cannot name a variable", quote(name))));
        }
        if env.insert(name.into(), text(entry.value())?).is_some() {
            return Err(entry.repeated());
        }
    }
    Ok(env)
}

/// Text that a program can be given. A number stands as it is written.
fn text(node: Node<'_>) -> Result<String> {
    match node.text_or_number()? {
        text if text.contains('\0') => Err(node.invalid("may not contain a zero byte")),
        text => Ok(text.into()),
    }
}
