//! `verbsim perf`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use strum::VariantArray;
use verbsim_perf::{DEFAULT_PORT, Error, Operation, Plan, Report, Server};
use verbsim_sim::Sim;
use verbsim_verbs::Context;

use crate::backend::{Backend, BackendArgs};
use crate::exit::{self, Stop, Verdict};
use crate::values::{self, size, whole};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to measure
    #[arg(value_parser = values::one_of(Operation::VARIANTS, Into::into))]
    operation: Operation,
    /// Serve one client on another machine. The host may be left out, as in ":18515"
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with_all = ["connect", "PlanArgs"])]
    listen: Option<Endpoint>,
    /// Measure against that server [default: both ends run in this process]
    #[arg(long, value_name = "HOST[:PORT]")]
    connect: Option<Endpoint>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    backend: BackendArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The client's plan")]
struct PlanArgs {
    /// Sizes, or ranges that double, as in "100,1KiB..64KiB" [default: 8..1MiB, as far as allowed]
    #[arg(long, value_name = "LIST", value_parser = sizes)]
    sizes: Vec<Sizes>,
    /// Messages in each size's stream [default: 10000, or 128 MiB if that is fewer]
    #[arg(long, value_name = "N", value_parser = whole::<u32>)]
    messages: Option<u32>,
    /// Latency samples for each size [default: 1000, or 32 MiB if that is fewer]
    #[arg(long, value_name = "N", value_parser = whole::<u32>)]
    samples: Option<u32>,
    /// The most requests outstanding [default: 128]
    #[arg(long, value_name = "N", value_parser = whole::<u32>)]
    depth: Option<u32>,
    /// Send and write inline up to this size [default: 0]
    #[arg(long, value_name = "SIZE", value_parser = size::<u32>)]
    inline: Option<u32>,
    /// The multicast group; its neighbour carries the answers [default: 239.192.86.0]
    #[arg(long, value_name = "ADDRESS")]
    group: Option<Ipv4Addr>,
}

impl PlanArgs {
    fn plan(&self, operation: Operation) -> Plan {
        let mut plan = Plan::new(operation);
        plan.sizes = self.sizes.iter().flat_map(|sizes| &sizes.0).copied().collect();
        (plan.messages, plan.samples) = (self.messages, self.samples);
        plan.depth = self.depth.unwrap_or(plan.depth);
        plan.inline = self.inline.unwrap_or(plan.inline);
        plan.group = self.group.unwrap_or(plan.group);
        plan
    }
}

pub fn main(args: Args) -> Verdict {
    let backend = args.backend.backend()?;
    let mut so_far = None;
    let progress = |report: &Report| {
        if let (Backend::Ibverbs, Some(row)) = (backend, report.rows.last()) {
            exit::note(&format!("measured {} bytes", row.size));
        }
        so_far = Some(report.clone());
    };
    let result = match backend {
        Backend::Sim => simulate(&args, progress),
        Backend::Ibverbs => on_devices(&args, progress),
    };
    // A failure at one size does not cost the figures of those before it.
    let printed = result.as_ref().ok().cloned().or(so_far).map_or(Ok(()), |mut report| {
        report.simulated = backend == Backend::Sim;
        let error = result.as_ref().err().and_then(Stop::message);
        let figures = Figures { report, complete: result.is_ok(), error };
        if args.json { exit::print_json(&figures) } else { exit::print(&figures.to_string()) }
    });
    result.and(printed).map(|()| true)
}

/// A report, and whether it has every size of its plan.
#[derive(serde::Serialize, derive_more::Display)]
#[display("{report}{}", if *complete { "" } else { "\nINCOMPLETE: an error ended the run" })]
struct Figures<'a> {
    #[serde(flatten)]
    report: Report,
    complete: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
}

fn simulate(args: &Args, progress: impl FnMut(&Report)) -> Result<Report, Stop> {
    if args.listen.is_some() || args.connect.is_some() {
        let message = "--listen and --connect join real machines; add --backend ibverbs";
        return Err(Stop::Usage(message.into()));
    }
    // The plan bounds the run, and each end has its own patience.
    let sim = Sim::builder().timeout(Duration::MAX).host("client").host("server").build()?;
    let (client, server) = (sim.context("client")?, sim.context("server")?);
    Ok(verbsim_perf::between(&client, &server, &args.plan.plan(args.operation), progress)?)
}

fn on_devices(args: &Args, progress: impl FnMut(&Report)) -> Result<Report, Stop> {
    let (ends, rule) = match args.listen.is_some() || args.connect.is_some() {
        true => (1, "--listen and --connect run one end, so they take one --device"),
        false => (2, "perf has two ends, so it takes at most two of --device"),
    };
    if args.backend.devices.len() > ends {
        return Err(Stop::Usage(rule.into()));
    }
    let (context, plan) = (args.backend.open(0)?, args.plan.plan(args.operation));
    Ok(match (&args.listen, &args.connect) {
        (Some(endpoint), _) => {
            let server = Server::listen(&context, endpoint.resolve(&context)?)?;
            exit::note(&format!("listening on {}", server.address()));
            server.serve(args.operation, progress)?
        }
        (_, Some(server)) => {
            verbsim_perf::measure(&context, server.resolve(&context)?, &plan, progress)?
        }
        _ => verbsim_perf::between(&context, &args.backend.open(1)?, &plan, progress)?,
    })
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Plan(message) => Self::Usage(message),
            Error::Environment(message) => Self::Environment(message),
            Error::Failed(message) => Self::Failed(message),
        }
    }
}

#[derive(Debug, Clone)]
struct Sizes(Vec<u32>);

fn sizes(text: &str) -> Result<Sizes, String> {
    let ranges = values::list(text)?.into_iter().map(doubling);
    Ok(Sizes(ranges.collect::<Result<Vec<_>, _>>()?.concat()))
}

fn doubling(text: &str) -> Result<Vec<u32>, String> {
    let Some((first, last)) = text.split_once("..") else { return Ok(vec![size(text)?]) };
    let (first, last) = (size::<u32>(first)?, size(last)?);
    if first == 0 || first > last {
        return Err("a range must start above 0, and not above its end".into());
    }
    let doubling = std::iter::successors(Some(first), |size| size.checked_mul(2));
    Ok(doubling.take_while(|&size| size <= last).collect())
}

/// `HOST`, `HOST:PORT`, `[IPV6]:PORT` or `:PORT`.
#[derive(Debug, Clone, PartialEq)]
struct Endpoint {
    host: String,
    port: u16,
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let whole = text.parse::<IpAddr>().is_ok() || text.ends_with(']');
        let (host, port) = match text.rsplit_once(':').filter(|_| !whole) {
            Some((host, port)) => {
                let wrong = |_| format!("the port \"{port}\" is not a number from 0 to 65535");
                (host, port.parse().map_err(wrong)?)
            }
            None => (text, DEFAULT_PORT),
        };
        Ok(Self { host: host.trim_matches(['[', ']']).into(), port })
    }
}

impl Endpoint {
    /// No host, or a wildcard, stands for the device's own address.
    fn resolve(&self, context: &Context) -> Result<SocketAddr, Stop> {
        let named = (!self.host.is_empty()).then(|| context.lookup_host(&self.host)).transpose();
        let named = named.map_err(|error| Stop::Usage(error.to_string()))?;
        let ip = named.filter(|ip| !ip.is_unspecified()).map_or_else(|| context.ip(), Ok)?;
        Ok(SocketAddr::new(ip, self.port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_may_lack_its_host_or_its_port() {
        for (text, host, port) in [
            ("node7", "node7", 18515),
            ("192.0.2.1:9", "192.0.2.1", 9),
            (":0", "", 0),
            ("2001:db8::1", "2001:db8::1", 18515),
            ("[2001:db8::1]", "2001:db8::1", 18515),
            ("[2001:db8::1]:9", "2001:db8::1", 9),
        ] {
            assert_eq!(text.parse(), Ok(Endpoint { host: host.into(), port }));
        }
        assert!("node7:http".parse::<Endpoint>().is_err());
    }
}
