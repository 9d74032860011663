//! The options that commands which run scenarios share.

use std::path::Path;

use verbsim_scenarios::{Allow, Profiles, Scenario};

use crate::exit::Stop;
use crate::replay::Line;

/// What the command line changes in a scenario.
#[derive(Debug, Clone, clap::Args)]
pub struct Changes {
    /// Set keys of the fabric, such as 'topology.type=fat_tree topology.k=4 buffer=8MiB'
    #[arg(long, value_name = "'KEY=VALUE...'")]
    fabric: Vec<String>,
    /// Add a fault, such as 'loss rate=0.01 after.nth=500'. Values may be JSON. Repeat it for more
    #[arg(long = "fault", value_name = "'TYPE KEY=VALUE...'")]
    faults: Vec<String>,
    /// Run without the scenario's own faults, as real devices must
    #[arg(long)]
    no_faults: bool,
    /// Make the devices like mlx5, irdma, bnxt_re or rxe. `all` tries each
    #[arg(long, value_name = "NAME|all")]
    pub profile: Option<Profiles>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Leave out the findings of this rule. Repeat it for more
    #[arg(long, value_name = "RULE|all")]
    allow: Vec<Allow>,
    /// Do not look for misuse of the verbs
    #[arg(long)]
    no_checker: bool,
}

impl Changes {
    pub fn load(&self, path: &Path) -> Result<Scenario, Stop> {
        crate::memory::reading(|| self.apply(Scenario::load(path)?))
    }

    pub fn apply(&self, mut scenario: Scenario) -> Result<Scenario, Stop> {
        if self.no_faults {
            scenario = scenario.without_faults();
        }
        if self.no_checker {
            scenario = scenario.unchecked();
        }
        if let Some(profiles) = self.profile {
            let explain = |why| Stop::Usage(format!("--profile {profiles}: {why}"));
            scenario = scenario.with_profiles(profiles).map_err(explain)?;
        }
        if !self.fabric.is_empty() {
            let explain = |why| Stop::Usage(format!("--fabric: {why}"));
            scenario = scenario.with_fabric(&self.fabric.join(" ")).map_err(explain)?;
        }
        for text in &self.faults {
            let explain = |why| Stop::Usage(format!("--fault {text:?}: {why}"));
            scenario = scenario.with_fault(text).map_err(explain)?;
        }
        let scenario = self.allow.iter().copied().fold(scenario, Scenario::allowing);
        Ok(if self.strict { scenario.strict() } else { scenario })
    }

    /// The same changes, on the one of several profiles that a run had.
    pub fn on(&self, profile: Option<&str>) -> Self {
        Self { profile: profile.and_then(|it| it.parse().ok()).or(self.profile), ..self.clone() }
    }

    /// The `verbsim run` that plays one seed of a scenario, with these changes.
    pub fn replay(&self, scenario: &Path, seed: u64) -> Line {
        let mut line = Line::new("run");
        self.add_to(line.path(scenario).option("seed", seed));
        line
    }

    pub fn add_to(&self, line: &mut Line) {
        line.options("fabric", &self.fabric);
        line.options("profile", self.profile);
        line.options("fault", &self.faults).options("allow", &self.allow);
        line.flag("strict", self.strict).flag("no-faults", self.no_faults);
        line.flag("no-checker", self.no_checker);
    }
}

/// Refuses a scenario that stands for several, for a command that looks closely at one.
pub fn refuse_all_profiles(scenario: &Scenario) -> Result<(), Stop> {
    let advice = "this takes one profile at a time; name it with --profile";
    refuse_any([(scenario.profiles() == Some(Profiles::All), advice)])
}

/// Takes mistakes of usage, each with whether it was made.
pub fn refuse_any<'a>(mistakes: impl IntoIterator<Item = (bool, &'a str)>) -> Result<(), Stop> {
    let first = mistakes.into_iter().find(|(made, _)| *made);
    first.map_or(Ok(()), |(_, message)| Err(Stop::Usage(message.into())))
}
