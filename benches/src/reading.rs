//! A row's figures, and how they are written.

const MIB: f64 = crate::work::MIB as f64;

#[derive(Debug, Clone, Copy)]
pub enum Unit {
    /// So many of these a second.
    Rate(&'static str),
    Seconds,
    Bytes,
    Times,
}

impl Unit {
    fn show(self, value: f64) -> String {
        let steps: &[(f64, &str)] = match self {
            Self::Rate("bytes") => &[(1e9, " GB/s")],
            Self::Rate(_) => &[(1.0, ""), (1e3, " k"), (1e6, " M")],
            Self::Seconds => &[(1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms"), (1.0, " s")],
            Self::Bytes => &[(1.0, " B"), (1024.0, " KiB"), (MIB, " MiB"), (1024.0 * MIB, " GiB")],
            Self::Times => &[(1.0, "x")],
        };
        let (step, suffix) = steps.iter().rfind(|(step, _)| *step <= value).unwrap_or(&steps[0]);
        let scaled = value / step;
        // Three significant digits, less the zeros at the end.
        let scale = 10f64.powf(2.0 - scaled.log10().floor().clamp(-2.0, 2.0));
        let number = (scaled * scale).round() / scale;
        match self {
            Self::Rate(what) if what != "bytes" => format!("{number}{suffix} {what}/s"),
            _ => format!("{number}{suffix}"),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Debug)]
pub struct Reading {
    own: String,
    against: String,
    /// What the target is about.
    pub result: f64,
    unit: Unit,
}

impl Reading {
    pub fn plain(unit: Unit, value: f64) -> Self {
        Self { own: unit.show(value), against: String::new(), result: value, unit }
    }

    pub fn excess(unit: Unit, own: f64, name: &str, other: f64) -> Self {
        let against = format!("{name}: {}", unit.show(other));
        Self { against, result: (own - other).max(0.0), ..Self::plain(unit, own) }
    }

    pub fn ratio(unit: Unit, own: f64, name: &str, other: f64) -> Self {
        Self { result: own / other, unit: Unit::Times, ..Self::excess(unit, own, name, other) }
    }

    /// The table's last five cells.
    pub fn cells(&self, target: Target) -> String {
        let (sign, bound, met) = match target {
            Target::AtLeast(bound) => ('≥', bound, self.result >= bound),
            Target::AtMost(bound) => ('≤', bound, self.result <= bound),
        };
        let [result, bound] = [self.result, bound].map(|value| self.unit.show(value));
        let verdict = if met { "yes" } else { "**no**" };
        format!("{} | {} | {result} | {sign} {bound} | {verdict}", self.own, self.against)
    }
}
