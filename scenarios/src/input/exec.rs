//! Reading the `exec` workload.

use std::collections::BTreeMap;

use super::error::Result;
use super::node::{Fields, Node};
use super::suggest::quote;
use super::words;
use crate::workload::exec::Settings;

type Environment = BTreeMap<String, String>;

pub(super) fn read(fields: &mut Fields<'_>) -> Result<Settings> {
    let (argv, assigned) = command(fields.required("command")?)?;
    let mut env = fields.optional("env", environment)?.unwrap_or_default();
    env.extend(assigned);
    let cwd = fields.optional("cwd", text)?.map(Into::into);
    let background = fields.optional("background", Node::flag)?.unwrap_or(false);
    let status = match fields.take("status") {
        Some(node) if background => {
            return Err(node.problem("a background program must not exit, so it has no \"status\""));
        }
        Some(node) => node.integer(0..=u8::MAX)?,
        None => 0,
    };
    Ok(Settings { argv, env, cwd, status, background })
}

/// The words, and the variables that a command in one string sets before them.
fn command(node: Node<'_>) -> Result<(Vec<String>, Environment)> {
    let (mut argv, mut env) = (Vec::new(), Environment::new());
    if node.is_list() {
        argv = node.items()?.into_iter().map(text).collect::<Result<_>>()?;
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
