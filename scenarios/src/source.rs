//! A scenario as a JSON document again.

use serde_json::{Value, json};

use crate::Scenario;

impl Scenario {
    /// The document that it was read from, with every change since. Read again, that gives the same
    /// run. Comments are lost, and keys are in lower case.
    pub fn to_json(&self) -> Value {
        let mut json = Value::clone(&self.source);
        json["name"] = json!(self.name);
        json["seed"] = json!(self.seed);
        if self.strict {
            json["strict"] = json!(true);
        }
        if !self.checked {
            json["checker"] = json!(false);
        }
        if !self.allow.is_empty() {
            json["allow"] = self.allow.iter().map(ToString::to_string).collect();
        }
        json
    }

    /// Adds a fault that is written as `TYPE KEY=VALUE...`, such as `loss rate=0.01 after.nth=500`.
    pub fn with_fault(self, text: &str) -> Result<Self, String> {
        let mut json = self.to_json();
        let mut faults = json["faults"].as_array().cloned().unwrap_or_default();
        faults.push(crate::input::fault_to_json(text)?);
        json["faults"] = faults.into();
        let read = Self::parse(&self.name, json.to_string().as_bytes());
        let read = read.map_err(|error| error.message().to_owned())?;
        Ok(Self { sink: self.sink, stop: self.stop, ..read })
    }
}

/// Takes out the faults, and the expectations that name them.
pub(crate) fn remove_faults(source: &mut Value) {
    let Some(keys) = source.as_object_mut() else { return };
    keys.shift_remove("faults");
    if let Some(Value::Object(expect)) = keys.get_mut("expect") {
        expect.retain(|path, _| !path.to_ascii_lowercase().starts_with("faults."));
    }
}
