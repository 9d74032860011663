//! `verbsim info`: the devices and ports, and the endpoints that they offer.

use std::fmt::Display;
use std::net::IpAddr;
use std::str::FromStr;

use serde_json::{Value, json};
use verbsim_sim::Sim;
use verbsim_transports::discovery::{
    self, Capability, Discovery, EndpointKind, Entry, Exclusion, Hints, Order,
};

use crate::backend::{Backend, BackendArgs};
use crate::exit::{self, Stop, Verdict};
use crate::values::{size, whole};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hints: HintArgs,
    #[command(flatten)]
    backend: BackendArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Hints")]
struct HintArgs {
    /// The kind of endpoint: rc or ud
    #[arg(long, value_parser = keyword::<EndpointKind>)]
    kind: Option<EndpointKind>,
    /// All that it must do: send, read, write, atomic, multicast
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = keyword::<Capability>)]
    capabilities: Vec<Capability>,
    /// All that it must keep in order, such as sas,raw: send after send, read after write
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = keyword::<Order>)]
    order: Vec<Order>,
    /// The largest message, such as 256 or 4KiB
    #[arg(long, value_name = "SIZE", value_parser = size::<usize>)]
    message_size: Option<usize>,
    /// The depth of the send queue
    #[arg(long, value_name = "N", value_parser = whole::<u32>)]
    send_depth: Option<u32>,
    /// The depth of the receive queue
    #[arg(long, value_name = "N", value_parser = whole::<u32>)]
    recv_depth: Option<u32>,
    /// The largest inline send
    #[arg(long, value_name = "SIZE", value_parser = size::<u32>)]
    inject_size: Option<u32>,
    /// The port's network interface
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// The port's own address; 0.0.0.0 asks only that it has one
    #[arg(long, value_name = "IP")]
    source: Option<IpAddr>,
    /// An address that the port must reach
    #[arg(long, value_name = "IP")]
    destination: Option<IpAddr>,
}

fn keyword<T: FromStr>(word: &str) -> Result<T, T::Err> {
    word.trim().to_lowercase().parse()
}

impl From<HintArgs> for Hints {
    fn from(args: HintArgs) -> Self {
        Self::default()
            .kind(args.kind)
            .capabilities(args.capabilities)
            .order(args.order)
            .message_size(args.message_size.unwrap_or(0))
            .send_depth(args.send_depth.unwrap_or(0))
            .recv_depth(args.recv_depth.unwrap_or(0))
            .inject_size(args.inject_size.unwrap_or(0))
            .interface(args.interface)
            .source(args.source)
            .destination(args.destination)
    }
}

pub fn main(args: Args) -> Verdict {
    let (backend, hints) = (args.backend.backend()?, Hints::from(args.hints));
    let found = match backend {
        Backend::Sim => simulated(&hints)?,
        Backend::Ibverbs => real(&args.backend, hints)?,
    };
    if args.json {
        exit::print_json(&json!({
            "simulated": backend == Backend::Sim,
            "entries": found.entries.iter().map(entry_json).collect::<Value>(),
            "excluded": found.excluded.iter().map(exclusion_json).collect::<Value>(),
        }))?;
    } else {
        print_text(&found, backend)?;
    }
    // A machine with no device has not failed to match anything.
    Ok(!found.entries.is_empty() || found.excluded.is_empty())
}

/// The first host of a default fabric. The second is there to be a destination.
fn simulated(hints: &Hints) -> Result<Discovery, Stop> {
    let sim = Sim::builder().host("host1").host("host2").build()?;
    let context = sim.context("host1")?;
    discovery::discover(&context, hints).map_err(|error| Stop::Failed(error.to_string()))
}

#[cfg(feature = "ibverbs")]
fn real(args: &BackendArgs, mut hints: Hints) -> Result<Discovery, Stop> {
    use verbsim_verbs::ibverbs::{self, Options};

    match &args.devices[..] {
        [] => {}
        [device] => (hints.device, hints.port) = (Some(device.name.clone()), device.port),
        _ => return Err(Stop::Usage("info takes one --device, or none to list them all".into())),
    }
    let open = |name: &str, port: Option<u8>| {
        let options = port.into_iter().fold(Options::new().device(name), Options::port);
        args.gid_index.into_iter().fold(options, Options::gid_index).open()
    };
    Ok(discovery::discover_among(&ibverbs::devices()?, open, &hints))
}

/// Opening says that the build has no such backend.
#[cfg(not(feature = "ibverbs"))]
fn real(args: &BackendArgs, _: Hints) -> Result<Discovery, Stop> {
    args.open(0).map(|_| Discovery::default())
}

fn words(items: &[impl Display]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn print_text(found: &Discovery, backend: Backend) -> Result<(), Stop> {
    if found.entries.is_empty() {
        let reasons = words(&found.excluded).join("\n  ");
        return if reasons.is_empty() {
            Ok(())
        } else {
            exit::print(&format!("nothing matches:\n  {reasons}"))
        };
    }
    if backend == Backend::Sim {
        exit::note("These devices are simulated. For this machine's own, add --backend ibverbs.");
    }
    exit::print(&found.entries.iter().map(entry_text).collect::<Vec<_>>().join("\n\n"))
}

fn entry_text(entry: &Entry) -> String {
    let Entry { device, port, kind, link_layer, mtu, queues, .. } = entry;
    let both = |send, recv| format!("{send} send, {recv} receive");
    let gids =
        entry.gids.iter().map(|(index, e)| ("gid", format!("{index}: {} ({})", e.gid, e.gid_type)));
    let place = [
        ("fabric", entry.fabric.clone()),
        ("domain", entry.domain.clone()),
        ("link", format!("{link_layer}, MTU {mtu}")),
        ("interface", entry.interface.clone().unwrap_or_default()),
        ("ip", entry.ip.map(|ip| ip.to_string()).unwrap_or_default()),
        ("lid", if entry.lid.0 == 0 { String::new() } else { entry.lid.to_string() }),
    ];
    let offer = [
        ("capabilities", words(&entry.capabilities).join(", ")),
        ("order", words(&entry.order).join(", ")),
        ("message size", entry.max_message.to_string()),
        ("queue depth", both(queues.max_send_wr, queues.max_recv_wr)),
        ("scatter/gather", both(queues.max_send_sge, queues.max_recv_sge)),
        ("inject size", queues.max_inline_data.to_string()),
    ];
    let rows = place.into_iter().chain(gids).chain(offer).filter(|(_, value)| !value.is_empty());
    let rows: String = rows.map(|(name, value)| format!("\n  {name:16}{value}")).collect();
    format!("{device}:{port} {kind}{rows}")
}

fn entry_json(entry: &Entry) -> Value {
    let gids = entry.gids.iter().map(|(index, entry)| {
        json!({ "index": index, "gid": entry.gid.to_string(), "type": entry.gid_type.to_string() })
    });
    json!({
        "device": entry.device,
        "port": entry.port,
        "kind": entry.kind.to_string(),
        "fabric": entry.fabric,
        "domain": entry.domain,
        "link_layer": entry.link_layer.to_string(),
        "mtu": entry.mtu.bytes(),
        "interface": entry.interface,
        "ip": entry.ip,
        "lid": entry.lid.0,
        "gids": gids.collect::<Value>(),
        "capabilities": words(&entry.capabilities),
        "order": words(&entry.order),
        "message_size": entry.max_message,
        "send_depth": entry.queues.max_send_wr,
        "recv_depth": entry.queues.max_recv_wr,
        "send_sge": entry.queues.max_send_sge,
        "recv_sge": entry.queues.max_recv_sge,
        "inject_size": entry.queues.max_inline_data,
    })
}

fn exclusion_json(exclusion: &Exclusion) -> Value {
    json!({
        "device": exclusion.device,
        "port": exclusion.port,
        "kind": exclusion.kind.map(|kind| kind.to_string()),
        "hint": exclusion.hint.map(|hint| hint.to_string()),
        "reason": exclusion.reason,
    })
}
