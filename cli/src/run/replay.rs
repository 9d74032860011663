//! The command that runs a scenario again.

use std::path::Path;

use super::{Args, Machines};
use crate::backend::{Backend, DeviceArg};

/// Has every option that bears on the result, and none that only chooses an output.
pub fn command(args: &Args, scenario: &Path, seed: u64) -> String {
    let dashed = scenario.as_os_str().as_encoded_bytes().starts_with(b"-");
    let scenario = if dashed { &Path::new(".").join(scenario) } else { scenario };
    let mut words = vec!["verbsim run".into(), quote(scenario.as_os_str().as_encoded_bytes())];
    let mut option = |name: &str, value: String| {
        // With a space, a value that starts with a dash would be taken for an option.
        let joint = if value.starts_with('-') { '=' } else { ' ' };
        words.push(format!("--{name}{joint}{}", quote(value.as_bytes())));
    };
    option("seed", seed.to_string());
    args.allow.iter().for_each(|rule| option("allow", rule.to_string()));
    if matches!(args.backend.backend(), Ok(Backend::Ibverbs)) {
        option("backend", "ibverbs".into());
    }
    for DeviceArg { name, port } in &args.backend.devices {
        option("device", port.map_or(name.clone(), |port| format!("{name}:{port}")));
    }
    args.backend.gid_index.iter().for_each(|index| option("gid-index", index.to_string()));
    let Machines { host, peers, .. } = &args.machines;
    host.iter().for_each(|host| option("as", host.clone()));
    peers.iter().for_each(|peer| option("peer", peer.to_string()));
    words.extend(args.strict.then(|| "--strict".into()));
    words.extend(args.no_faults.then(|| "--no-faults".into()));
    words.join(" ")
}

/// One word for a POSIX shell.
fn quote(word: &[u8]) -> String {
    let plain = |c: char| c.is_alphanumeric() || "_-./:=+,@%".contains(c);
    match str::from_utf8(word) {
        Ok(text) if !text.is_empty() && text.chars().all(plain) => text.into(),
        Ok(text) if !text.contains(char::is_control) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        _ => format!("$'{}'", word.escape_ascii()),
    }
}
