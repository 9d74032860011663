//! `verbsim conformance`: shows where a device differs from what RDMA hardware does.

use serde::Serialize;
use verbsim_conformance::softroce::{self, Quirk};
use verbsim_conformance::{Case, Outcome, Target, cases};
use verbsim_sim::Sim;
use verbsim_verbs::LinkLayer;

use crate::backend::{Backend, BackendArgs};
use crate::exit::{Stop, Verdict, note, print, print_json};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Take only the cases whose names contain one of these
    #[arg(value_name = "NAME")]
    filters: Vec<String>,
    /// List the cases and what they state, and run none
    #[arg(long)]
    list: bool,
    /// On a real device, also run the cases that take over a minute each
    #[arg(long)]
    slow: bool,
    /// The simulator's link layer [default: infiniband]
    #[arg(long, value_enum)]
    link_layer: Option<Layer>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    backend: BackendArgs,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Layer {
    Infiniband,
    Roce,
}

/// What the cases run on.
struct Subject {
    name: String,
    target: Target,
    is_softroce: bool,
    runs_slow_cases: bool,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    target: String,
    /// Whether nothing differs but in Soft-RoCE's known ways.
    passed: bool,
    totals: Totals,
    cases: Vec<Row>,
}

#[derive(Default, Serialize)]
struct Totals {
    pass: usize,
    differs: usize,
    /// Those among `differs` that do so only in Soft-RoCE's known ways.
    known: usize,
    not_applicable: usize,
}

#[derive(Serialize)]
struct Row {
    name: String,
    statement: &'static str,
    #[serde(flatten)]
    outcome: Option<Outcome>,
    /// For each difference, what accounts for it on Soft-RoCE.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    known: Vec<Option<Quirk>>,
}

pub fn main(args: Args) -> Verdict {
    let chosen = choose(&args.filters)?;
    if args.list {
        return list(&chosen, args.json).map(|()| true);
    }
    let subject = Subject::open(&args)?;
    note(&format!("running {} cases on {}", chosen.len(), subject.name));
    let (mut totals, mut rows) = (Totals::default(), Vec::new());
    for case in chosen {
        let row = subject.run(case);
        totals.add(&row);
        if !args.json {
            row.print()?;
        }
        rows.push(row);
    }
    let shown = totals.pass + totals.differs > 0;
    let passed = shown && totals.differs == totals.known;
    if args.json {
        print_json(&Report { version: 1, target: subject.name, passed, totals, cases: rows })?;
    } else {
        totals.print()?;
    }
    if shown { Ok(passed) } else { Err(Stop::Environment("no chosen case applies here".into())) }
}

fn choose(filters: &[String]) -> Result<Vec<&'static Case>, Stop> {
    let matches = |case: &Case, filter: &String| case.name().contains(filter.as_str());
    if let Some(idle) = filters.iter().find(|filter| !cases().any(|case| matches(case, filter))) {
        return Err(Stop::Usage(format!(
            "no case's name contains {idle:?}; --list shows them all"
        )));
    }
    let wanted = |case: &&Case| filters.is_empty() || filters.iter().any(|f| matches(case, f));
    Ok(cases().filter(wanted).collect())
}

fn list(chosen: &[&Case], json: bool) -> Result<(), Stop> {
    let rows: Vec<Row> = chosen.iter().map(|case| Row::new(case)).collect();
    if json {
        return print_json(&rows);
    }
    let width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
    rows.iter().try_for_each(|row| print(&format!("{:width$}  {}", row.name, row.statement)))
}

impl Subject {
    fn open(args: &Args) -> Result<Self, Stop> {
        match (args.backend.backend()?, args.link_layer) {
            (Backend::Sim, None | Some(Layer::Infiniband)) => Ok(Self::sim(LinkLayer::InfiniBand)),
            (Backend::Sim, Some(Layer::Roce)) => Ok(Self::sim(LinkLayer::Roce)),
            (Backend::Ibverbs, Some(_)) => Err(Stop::Usage(
                "--link-layer is for the simulator; a real port has its own".into(),
            )),
            (Backend::Ibverbs, None) => {
                let (a, b) = (args.backend.open(0)?, args.backend.open(1)?);
                Ok(Self {
                    name: format!("{}:{} and {}:{}", a.name(), a.port(), b.name(), b.port()),
                    is_softroce: softroce::drives(&a)? && softroce::drives(&b)?,
                    target: Target::devices(a, b),
                    runs_slow_cases: args.slow,
                })
            }
        }
    }

    fn sim(link_layer: LinkLayer) -> Self {
        Self {
            name: format!("the simulator ({link_layer})"),
            target: Target::simulator(move || Sim::builder().link_layer(link_layer)),
            is_softroce: false,
            runs_slow_cases: true,
        }
    }

    fn run(&self, case: &Case) -> Row {
        let outcome = if case.is_slow() && !self.runs_slow_cases {
            Outcome::NotApplicable { reason: "it takes over a minute; add --slow".into() }
        } else {
            case.run(&self.target)
        };
        let behind = |difference| Quirk::behind(case, difference).filter(|_| self.is_softroce);
        let known = outcome.differences().iter().map(behind).collect();
        Row { outcome: Some(outcome), known, ..Row::new(case) }
    }
}

impl Row {
    fn new(case: &Case) -> Self {
        Self { name: case.name(), statement: case.statement(), outcome: None, known: Vec::new() }
    }

    fn print(&self) -> Result<(), Stop> {
        match &self.outcome {
            Some(Outcome::NotApplicable { reason }) => {
                print(&format!("not applicable  {}: {reason}", self.name))
            }
            Some(Outcome::Differs { differences }) => {
                print(&format!("DIFFERS         {}: {}", self.name, self.statement))?;
                for (difference, quirk) in differences.iter().zip(&self.known) {
                    print(&format!("    {difference}"))?;
                    if let Some(quirk) = quirk {
                        print(&format!("      known of Soft-RoCE: {}", quirk.reason()))?;
                    }
                }
                Ok(())
            }
            Some(Outcome::Pass) | None => Ok(()),
        }
    }
}

impl Totals {
    fn add(&mut self, row: &Row) {
        match row.outcome {
            Some(Outcome::Pass) => self.pass += 1,
            Some(Outcome::Differs { .. }) => {
                self.differs += 1;
                self.known += usize::from(row.known.iter().all(Option::is_some));
            }
            Some(Outcome::NotApplicable { .. }) | None => self.not_applicable += 1,
        }
    }

    fn print(&self) -> Result<(), Stop> {
        let Self { pass, differs, known, not_applicable } = self;
        let known = if *known > 0 { format!(" ({known} in known ways)") } else { String::new() };
        print(&format!("{pass} pass, {differs} differ{known}, {not_applicable} not applicable"))
    }
}
