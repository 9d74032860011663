//! A case, and how it can end.

use serde::Serialize;

use crate::fixture::{Bench, Checked, Difference, Stop, require};
use crate::iwarp;
use crate::target::{Needs, Target};

/// One fact about RDMA hardware, and the calls that check it.
#[derive(Debug)]
pub struct Case {
    pub(crate) module: &'static str,
    pub(crate) function: &'static str,
    pub(crate) doc: &'static str,
    pub(crate) needs: Option<Needs>,
    pub(crate) body: fn(&Bench) -> Checked,
}

/// Declares a module's cases. A case is named `module.function`, and its doc comment is its
/// statement. A second parameter, such as `(a, b): Rc`, is a connected pair. The body may use `?`.
macro_rules! cases {
    ($(
        $(#[doc = $doc:literal])+
        $(#[needs($needs:expr)])?
        fn $function:ident($bench:ident: &Bench $(, $pair:tt: $qp_type:ident)?) $body:block
    )*) => {
        pub const CASES: &[crate::Case] = &[$(crate::Case {
            module: module_path!(),
            function: stringify!($function),
            doc: concat!($($doc),+),
            needs: cases!(@optional $($needs)?),
            body: |$bench| {
                $(let $pair = $bench.pair($qp_type)?;)?
                $body
                Ok(())
            },
        }),*];
    };
    (@optional) => { None };
    (@optional $value:expr) => { Some($value) };
}

impl Case {
    /// Its stable name, such as `rc_error.write_with_bad_rkey`.
    pub fn name(&self) -> String {
        let group = self.module.rsplit("::").next().unwrap_or_default();
        format!("{group}.{}", self.function)
    }

    /// What hardware does.
    pub fn statement(&self) -> &'static str {
        self.doc.trim_start()
    }

    /// Whether it takes over a minute on a real device.
    pub fn is_slow(&self) -> bool {
        matches!(self.needs, Some(Needs::Time))
    }

    /// Checks the statement, and destroys all that it created.
    pub fn run(&self, target: &Target) -> Outcome {
        let mut differences = Vec::new();
        let ending = target.with_bench(self.needs, |bench| {
            let applies = !bench.a.context.is_iwarp() || iwarp::applies(&self.name());
            require(applies, "InfiniBand's transport, which iWARP lacks")?;
            let ending = (self.body)(bench);
            differences = bench.take_differences();
            ending
        });
        match ending {
            Err(Stop::NotApplicable(reason)) if differences.is_empty() => {
                return Outcome::NotApplicable { reason };
            }
            Err(Stop::Differs(last)) => differences.push(last),
            _ => {}
        }
        if differences.is_empty() { Outcome::Pass } else { Outcome::Differs { differences } }
    }
}

/// How a case ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    /// The target did all that the case states.
    Pass,
    /// The target did something else.
    Differs {
        /// Each thing, in the order found.
        differences: Vec<Difference>,
    },
    /// The target lacks something that the case needs, so nothing was shown.
    NotApplicable {
        /// What it lacks.
        reason: String,
    },
}

impl Outcome {
    /// The differences, if there were any.
    pub fn differences(&self) -> &[Difference] {
        match self {
            Self::Differs { differences } => differences,
            Self::Pass | Self::NotApplicable { .. } => &[],
        }
    }
}
