//! Finding the variables that a failure needs, so that its file has those and no other.
//!
//! The shrinker runs the failure without variables, both those that verbsim inherited and those
//! that the scenario or a command sets. One stays if the cause, a workload's outcome or the faults
//! that fire are different without it. The summary names those that stay.
//!
//! | Variable | In the file |
//! |---|---|
//! | is not needed | absent |
//! | is needed | in the `env` of each program that needs it |
//! | looks secret, and any value will do | has the value `placeholder` |
//! | looks secret, and its value is needed | absent. The `description` names it, to be set before a replay |
//! | an inherited `PATH`, `HOME`, `TMPDIR`, `USER`, `LOGNAME`, `PWD` or `SHELL`, or one that is not UTF-8 | absent. Programs always get these, and a replay uses its own |
//!
//! If the search stops before it has tried every name, no inherited variable is written.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::Path;

use serde_json::{Map, Value, json};
use verbsim_sim::search::minimise::Trial;

use super::secret::looks_secret;
use crate::{RunError, Scenario};

/// The most runs that one failure's variables are given.
const BUDGET: u32 = 300;
/// They describe a user's session. Whoever replays a file has their own, and ours would be wrong there.
const AMBIENT: [&str; 7] = ["PATH", "HOME", "TMPDIR", "USER", "LOGNAME", "PWD", "SHELL"];
/// For a secret that must only be set.
const PLACEHOLDER: &str = "placeholder";

/// One variable of one program.
#[derive(Clone)]
struct Variable {
    workload: usize,
    name: String,
    value: String,
    /// The scenario sets it, whether or not verbsim has it too.
    is_written: bool,
    /// Its value stays out of the file.
    is_withheld: bool,
}

/// The variables that are left.
pub(super) struct Environment {
    kept: Vec<Variable>,
    pub runs: u32,
    /// Whether each was shown to be needed.
    pub is_minimal: bool,
}

/// Minimises the programs' variables. `run` says whether a scenario fails as this one does.
pub(super) fn shrink(
    scenario: &Scenario,
    run: impl FnMut(&Scenario) -> Result<Trial, RunError>,
) -> Result<Environment, RunError> {
    let all = variables(scenario);
    let left = Environment { kept: all.clone(), runs: 0, is_minimal: true };
    let mut shrinker = Shrinker { scenario, all, left, run };
    let names = shrinker.left.names(|_| true);
    shrinker.remove_names(&names)?;
    // What nobody wrote down goes into a file only on proof.
    let left = &mut shrinker.left;
    left.kept.retain(|it| left.is_minimal || it.is_written);
    shrinker.hide_secrets()?;
    shrinker.remove_from_single_programs()?;
    Ok(shrinker.left)
}

fn variables(scenario: &Scenario) -> Vec<Variable> {
    // What is no text cannot be in a file, so it stays inherited.
    let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let mut inherited: BTreeMap<_, _> = env::vars_os().filter_map(as_text).collect();
    inherited.retain(|name, _| !AMBIENT.contains(&&**name) && !name.contains('='));
    let mut all = Vec::new();
    for (workload, settings) in scenario.workloads.iter().enumerate() {
        let Some(settings) = settings.exec() else { continue };
        let own: BTreeMap<_, _> = inherited.iter().chain(&settings.env).collect();
        all.extend(own.into_iter().map(|(name, value)| Variable {
            workload,
            name: name.clone(),
            value: value.clone(),
            is_written: settings.env.contains_key(name),
            is_withheld: looks_secret(name, value),
        }));
    }
    all
}

struct Shrinker<'a, F> {
    scenario: &'a Scenario,
    all: Vec<Variable>,
    left: Environment,
    run: F,
}

impl<F: FnMut(&Scenario) -> Result<Trial, RunError>> Shrinker<'_, F> {
    /// Removes these from every program: all at once, as nearly always works, or else by halves.
    fn remove_names(&mut self, names: &[String]) -> Result<(), RunError> {
        if names.is_empty() || self.remove(|it| names.contains(&it.name))? || names.len() == 1 {
            return Ok(());
        }
        let (first, second) = names.split_at(names.len() / 2);
        self.remove_names(first).and_then(|()| self.remove_names(second))
    }

    /// Goes round until nothing gives, since one variable may be needed only because of another.
    fn remove_from_single_programs(&mut self) -> Result<(), RunError> {
        loop {
            let before = self.left.kept.clone();
            for variable in &before {
                self.remove(|it| it.is(variable))?;
            }
            if self.left.kept.len() == before.len() {
                return Ok(());
            }
        }
    }

    fn hide_secrets(&mut self) -> Result<(), RunError> {
        for name in self.left.names(|it| it.is_withheld) {
            let mut candidate = self.left.kept.clone();
            for variable in candidate.iter_mut().filter(|it| it.name == name) {
                (variable.value, variable.is_withheld) = (PLACEHOLDER.into(), false);
            }
            self.improves(candidate)?;
        }
        Ok(())
    }

    fn remove(&mut self, picks: impl Fn(&Variable) -> bool) -> Result<bool, RunError> {
        self.improves(self.left.kept.iter().filter(|it| !picks(it)).cloned().collect())
    }

    /// Tries a candidate, and keeps it if it fails in the same way.
    fn improves(&mut self, candidate: Vec<Variable>) -> Result<bool, RunError> {
        self.left.is_minimal &= self.left.runs < BUDGET;
        if !self.left.is_minimal {
            return Ok(false);
        }
        self.left.runs += 1;
        // It goes with all that the run leaves in it.
        let empty = tempfile::TempDir::with_prefix("verbsim-").map_err(|why| {
            RunError::Environment(format!("cannot make a folder in {:?}: {why}", env::temp_dir()))
        })?;
        let scenario = self.with_only(&candidate, empty.path());
        match (self.run)(&scenario)? {
            Trial::Same => self.left.kept = candidate,
            Trial::Other => return Ok(false),
            Trial::Abandoned => self.left.is_minimal = false,
        }
        Ok(self.left.is_minimal)
    }

    fn with_only(&self, kept: &[Variable], empty: &Path) -> Scenario {
        let mut scenario = self.scenario.clone();
        for variable in &self.all {
            let Variable { workload, name, value, .. } = variable;
            let Some(settings) = scenario.workloads[*workload].exec_mut() else { continue };
            settings.env.remove(name);
            let start = settings.cwd.as_deref().unwrap_or(Path::new("."));
            let value = match kept.iter().find(|it| it.is(variable)) {
                Some(kept) => kept.value.clone(),
                // A file without it would let verbsim's own value through.
                None if env::var_os(name).is_some_and(|own| own != **value) => continue,
                None if AMBIENT.contains(&&**name) && env::var_os(name).is_some() => continue,
                // Were it unset, a script's `rm -r "$OUT"/*` would start at the root.
                None if names_folder(start, value) => empty.to_string_lossy().into(),
                None => {
                    settings.unset.push(name.clone());
                    continue;
                }
            };
            settings.env.insert(name.clone(), value);
        }
        scenario
    }
}

/// Whether a value is the path of a folder, or of one that a program may be about to make.
fn names_folder(start: &Path, value: &str) -> bool {
    let path = start.join(value);
    let is_to_come = || value.contains('/') && !value.contains([':', ' ']) && !path.exists();
    !value.is_empty() && (path.is_dir() || is_to_come())
}

impl Variable {
    fn is(&self, other: &Self) -> bool {
        (self.workload, &self.name) == (other.workload, &other.name)
    }
}

impl Environment {
    fn names(&self, picks: impl Fn(&Variable) -> bool) -> Vec<String> {
        let names: BTreeSet<_> =
            self.kept.iter().filter(|it| picks(it)).map(|it| &it.name).collect();
        names.into_iter().cloned().collect()
    }

    /// The variables that the file sets.
    pub fn written(&self) -> Vec<String> {
        self.names(|it| !it.is_withheld)
    }

    /// The variables that the failure needs and the file leaves out.
    pub fn withheld(&self) -> Vec<String> {
        self.names(|it| it.is_withheld)
    }

    /// Gives the programs in `scenario`'s document these variables, and takes out all others.
    pub fn write_into(&self, document: &mut Value, scenario: &Scenario) {
        let programs =
            || scenario.workloads.iter().enumerate().filter_map(|(i, it)| Some((i, it.exec()?)));
        for (index, settings) in programs() {
            let Some(keys) = document["workloads"][index].as_object_mut() else { continue };
            if keys.get("command").is_some_and(|command| assigns(command, &settings.env)) {
                keys.insert("command".into(), json!(settings.argv));
            }
            let own = self.kept.iter().filter(|it| it.workload == index && !it.is_withheld);
            match own.map(|it| (it.name.clone(), json!(it.value))).collect::<Map<_, _>>() {
                env if env.is_empty() => keys.shift_remove("env"),
                env => keys.insert("env".into(), env.into()),
            };
        }
        // `verbsim exec` makes a name of its commands.
        if programs().any(|(_, settings)| assigns(&document["name"], &settings.env)) {
            let names: Vec<_> = programs().map(|(_, settings)| &*settings.argv[0]).collect();
            document["name"] = names.join(", ").into();
        }
        // The cause may quote a program that printed a secret.
        if let withheld @ [_, ..] = &self.withheld()[..] {
            let withheld = withheld.join(", ");
            document["description"] =
                format!("Shrunk from a run that failed. To replay it, set {withheld}.").into();
        }
    }

    /// Sets what the file leaves out, as whoever replays it must.
    pub fn supply(&self, scenario: &mut Scenario) {
        for Variable { workload, name, value, .. } in self.kept.iter().filter(|it| it.is_withheld) {
            if let Some(settings) = scenario.workloads[*workload].exec_mut() {
                settings.env.insert(name.clone(), value.clone());
            }
        }
    }
}

/// Whether it is text that gives one of these variables a value.
fn assigns(text: &Value, variables: &BTreeMap<String, String>) -> bool {
    text.as_str()
        .is_some_and(|text| variables.keys().any(|name| text.contains(&format!("{name}="))))
}
