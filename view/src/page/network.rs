//! What the page draws of the switches: their links, the deepest queues and the largest flows.

use std::cmp::Reverse;

use serde_json::{Value, json};
use verbsim_sim::{Hop, LinkStats};

use crate::recording::Recording;

/// With more links than this the hosts' are left out, and with too many still, the picture.
const MOST_WITH_HOSTS: usize = 400;
const MOST_LINKS: usize = 4200;
const MOST_SERIES: usize = 12;
/// Flow control lets a flow go in bursts, so its rate is taken over several bins.
const SMOOTHING: usize = 8;

pub(super) fn describe(recording: &Recording, links: &[LinkStats]) -> Option<Value> {
    let (network, setup) = (&recording.network, &recording.setup);
    let (start, end) = network.span.filter(|_| !links.is_empty())?;
    let (bins, seconds) = (network.bins(), (end - start).as_secs_f64().max(1e-9));
    let link = |(index, link): (usize, &LinkStats)| {
        let load =
            link.bytes.map(|bytes| (8.0 * bytes as f64 / seconds / link.bandwidth as f64).min(1.0));
        json!({
            "ends": link.ends,
            "to_host": !link.is_between_switches,
            "bytes": link.bytes,
            "load": load,
            "paused_ns": link.paused.map(|time| time.as_nanos() as u64),
            "was_down": network.down.contains(&index),
            "deadlocked_from": network.deadlocked.iter().find(|it| it.link == index).map(|it| it.from),
        })
    };
    let has_room = links.len() <= MOST_WITH_HOSTS;
    let drawn = Vec::from_iter(
        links.iter().enumerate().filter(|(_, it)| has_room || it.is_between_switches),
    );
    let mut leaves =
        Vec::from_iter(links.iter().filter(|it| !it.is_between_switches).map(|it| &it.ends[1]));
    leaves.sort();
    leaves.dedup();

    let queues = network.queues.iter().map(|(&Hop { link, from, .. }, depth)| {
        let (ends, mut values) = (&links[link].ends, depth.peaks.clone());
        values.resize(bins, depth.now);
        (values.iter().max().copied(), format!("{} to {}", ends[from], ends[1 - from]), values)
    });
    let flows = network.flows.iter().map(|((from, qpn, to), bytes)| {
        let device = (!setup.has_one_port(from.host)).then(|| format!("/{}", setup.device(*from)));
        let name = format!(
            "{}{} QP {qpn} to {}",
            setup.host(from.host),
            device.unwrap_or_default(),
            setup.host(*to)
        );
        (
            Some(bytes.iter().sum()),
            name,
            bytes.chunks(SMOOTHING).map(|it| it.iter().sum()).collect(),
        )
    });
    Some(json!({
        "links": (drawn.len() <= MOST_LINKS).then(|| Vec::from_iter(drawn.into_iter().map(link))),
        "leaves": leaves,
        "start": start.as_nanos(),
        "queues": largest(queues, 1 << network.shift, bins),
        "flows": largest(flows, (SMOOTHING as u64) << network.shift, bins.div_ceil(SMOOTHING)),
    }))
}

/// Each series comes with its size and its name.
fn largest(
    all: impl Iterator<Item = (Option<u64>, String, Vec<u64>)>,
    width: u64,
    bins: usize,
) -> Value {
    let mut all = Vec::from_iter(all.filter(|(size, ..)| *size > Some(0)));
    all.sort_by_key(|(size, ..)| Reverse(*size));
    let left_out = all.len().saturating_sub(MOST_SERIES);
    let series = all
        .into_iter()
        .take(MOST_SERIES)
        .map(|(_, name, values)| json!({ "name": name, "values": values }));
    json!({ "width": width, "bins": bins, "series": Vec::from_iter(series), "left_out": left_out })
}
