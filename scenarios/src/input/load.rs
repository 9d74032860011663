//! The ways to get a scenario: from a file, from those that are bundled, or from another.

use std::io::ErrorKind;
use std::path::Path;

use serde_json::Value;
use verbsim_sim::Profile;
use verbsim_verbs::LinkLayer;

use super::bundled::BUNDLED;
use super::fault_text::{fault_to_json, pairs_to_json};
use super::shape::Shape;
use super::{File, InputError, Node, schema, suggest, syntax, text};
use crate::{Profiles, Scenario};

impl Scenario {
    /// Reads a file or, if there is no file of that name, a [bundled](Self::bundled) scenario.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, InputError> {
        let path = path.as_ref();
        let origin = &path.display().to_string();
        if let Ok(text) = Self::bundled_text(origin)
            && !path.is_file()
        {
            return Self::parse(origin, text.as_bytes());
        }
        match text::read(path) {
            Ok(bytes) => Self::parse(origin, &bytes),
            Err(error) if error.kind() == ErrorKind::NotFound && !origin.contains('/') => {
                let advice = suggest::advice(origin, Self::bundled());
                Err(InputError::new(origin, format!("no such file or bundled scenario; {advice}")))
            }
            Err(error) => Err(InputError::new(origin, format!("cannot read it: {error}"))),
        }
    }

    /// Reads a scenario from the bytes of a file. Errors call the file `origin`.
    pub fn parse(origin: &str, bytes: &[u8]) -> Result<Self, InputError> {
        let mut text = text::decode(origin, bytes)?;
        syntax::lower_literals(&mut text);
        let read = |root| File::read(Node::new("scenario", &root))?.check(origin);
        syntax::parse(&text)
            .and_then(read)
            .map_err(|problem| InputError::at(origin, &text, problem))
    }

    /// The names of the scenarios that are built in.
    pub fn bundled() -> impl Iterator<Item = &'static str> {
        BUNDLED.iter().map(|(name, _)| *name)
    }

    /// The file of a scenario that is built in.
    pub fn bundled_text(name: &str) -> Result<&'static str, InputError> {
        let found = BUNDLED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, text)| *text).ok_or_else(|| {
            let advice = suggest::advice(name, Self::bundled());
            InputError::new(name, format!("no such bundled scenario; {advice}"))
        })
    }

    /// A file to start from, with comments that explain it. It passes as it is.
    pub fn starter() -> &'static str {
        include_str!("../starter.jsonc")
    }

    /// The JSON Schema of scenario files, for editors.
    pub fn schema() -> Value {
        schema::document::<File<'_>>("A verbsim scenario")
    }

    /// Adds a fault that is written as `TYPE KEY=VALUE...`, such as `loss rate=0.01 after.nth=500`.
    pub fn with_fault(self, text: &str) -> Result<Self, String> {
        let mut json = self.to_json();
        let mut faults = json["faults"].as_array().cloned().unwrap_or_default();
        faults.push(fault_to_json(text)?);
        json["faults"] = faults.into();
        self.replaced_by(&json)
    }

    /// Sets keys of `fabric` that are written as `KEY=VALUE...`, such as `topology.spines=4`.
    pub fn with_fabric(self, text: &str) -> Result<Self, String> {
        let mut json = self.to_json();
        overlay(&mut json["fabric"], pairs_to_json(text)?);
        self.replaced_by(&json)
    }

    /// Replaces `fabric.profile`. For an adapter that has no InfiniBand, the fabric becomes RoCE.
    pub fn with_profiles(self, profiles: Profiles) -> Result<Self, String> {
        let mut json = self.to_json();
        json["fabric"]["profile"] = profiles.to_string().into();
        if profiles.one().is_some_and(|profile| !profile.has(self.fabric.link_layer)) {
            json["fabric"]["link_layer"] = LinkLayer::Roce.to_string().into();
        }
        self.replaced_by(&json)
    }

    /// The scenarios that it stands for, each with its profile if it is one of [several](Profiles::All).
    pub fn on_each_profile(&self) -> Result<Vec<(Option<Profile>, Self)>, String> {
        let on = |profile| {
            let scenario = self.clone().with_profiles(Profiles::One(profile));
            Ok((Some(profile), scenario.map_err(|why| format!("on {profile}: {why}"))?))
        };
        match self.profiles {
            Some(Profiles::All) => Profile::ALL.into_iter().map(on).collect(),
            _ => Ok(vec![(None, self.clone())]),
        }
    }

    fn replaced_by(self, json: &Value) -> Result<Self, String> {
        let read = Self::parse(&self.name, json.to_string().as_bytes());
        let read = read.map_err(|error| error.message().to_owned())?;
        Ok(Self { stop: self.stop, ..read })
    }
}

/// An object keeps the keys that are not given, unless it becomes another type of thing.
fn overlay(old: &mut Value, new: Value) {
    let is_listed_anew = new.get("switches").is_some() && old.get("switches").is_none();
    match new {
        Value::Object(keys)
            if old.is_object()
                && !is_listed_anew
                && keys.get("type").is_none_or(|it| *it == old["type"]) =>
        {
            keys.into_iter().for_each(|(key, value)| overlay(&mut old[key], value));
        }
        new => *old = new,
    }
}
