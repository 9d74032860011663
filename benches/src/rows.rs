//! The table: each row's work, what it is set against, and its target.

use std::io::Write;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::jobs;
use crate::programs::Programs;
use crate::reading::Target::{AtLeast, AtMost};
use crate::reading::{Reading, Target, Unit};
use crate::work::{MESH_MESSAGES_PER_HOST, MIB};

pub struct Row {
    pub name: &'static str,
    pub work: &'static str,
    pub target: Target,
    pub measure: Measure,
}

type Measure = fn(&Programs) -> Result<Reading>;

const fn row(name: &'static str, work: &'static str, target: Target, measure: Measure) -> Row {
    Row { name, work, target, measure }
}

const KIB: f64 = 1024.0;
const GIB: f64 = KIB * KIB * KIB;
/// The kernel counts resident pages in batches, so two equal runs differ by up to this much.
const NO_GROWTH: Target = AtMost(256.0 * KIB);

/// Ten times the work, with room for noise. Quadratic time would give 100.
const LINEAR: Target = AtMost(12.0);

/// Three million a second, on a machine where turmoil streams two million messages.
const HOPS: Target = AtLeast(1.5);

pub const ALL: &[Row] = &[
    row("stream", "64-byte RC SENDs, 64 in flight", AtLeast(2.0), |programs| {
        let peer = programs.turmoil("stream", 1_000_000)?.rate();
        let own = programs.own("stream", 2_000_000)?.rate();
        Ok(Reading::ratio(Unit::Rate("messages"), own, "turmoil", peer))
    }),
    row("rc", "The same through `verbsim run`, on the `rc` transport", AtLeast(1.2), |programs| {
        let peer = programs.turmoil("stream", 1_000_000)?.rate();
        Ok(Reading::ratio(Unit::Rate("messages"), rc(programs)?, "turmoil", peer))
    }),
    row("ping-pong", "64-byte RC ping-pong", AtLeast(2.5), |programs| {
        let peer = programs.madsim("ping-pong", 200_000)?.rate();
        let own = programs.own("ping-pong", 500_000)?.rate();
        Ok(Reading::ratio(Unit::Rate("round trips"), own, "madsim", peer))
    }),
    row("tiny", "3 hosts, 2 round trips, from build to drop", AtLeast(1.5), |programs| {
        let peer = programs.madsim("tiny", 20_000)?.rate();
        let own = programs.own("tiny", 40_000)?.rate();
        Ok(Reading::ratio(Unit::Rate("seeds"), own, "madsim", peer))
    }),
    row("write", "1 MiB RDMA WRITEs", AtLeast(0.7), |programs| {
        against_memcpy(programs, programs.own("write", 4000)?.rate())
    }),
    row("exec-send", "`ib_send_bw -s 64`", AtLeast(6.0), |programs| {
        let peer = programs.own("udp", 300_000)?.rate();
        let own = perftest(programs, "ib_send_bw", 64, 2_000_000)?;
        Ok(Reading::ratio(Unit::Rate("messages"), own, "kernel UDP", peer))
    }),
    row("exec-write", "`ib_write_bw -s 1048576`", AtLeast(0.35), |programs| {
        against_memcpy(programs, perftest(programs, "ib_write_bw", MIB, 4000)?)
    }),
    row("exec-start", "`verbsim exec -- ibv_devices`", AtMost(0.05), |programs| {
        Ok(Reading::plain(Unit::Seconds, programs.verbsim("exec", &["--", "ibv_devices"])?.1))
    }),
    row("exec-seed", "A seed of `rping -C 10` with `timing`", AtMost(4.0), jobs::seed),
    row(
        "exec-reply",
        "A request and its reply, between threads that sleep",
        AtMost(4.0),
        jobs::replies,
    ),
    row("exec-hpcc", "hpcc on 4 hosts", AtMost(2.0), jobs::hpcc),
    row("exec-mpi", "64 MPI hosts start, and make one allreduce", AtMost(3.0), jobs::allreduce),
    row("exec-turn", "One thread wakes another", AtMost(20e-6), |programs| {
        Ok(Reading::plain(Unit::Seconds, turn(programs, "turns")?))
    }),
    row("exec-crowd", "The same beside 1,000 idle threads", AtMost(1.5), |programs| {
        let (crowded, alone) = (turn(programs, "turns-in-a-crowd")?, turn(programs, "turns")?);
        Ok(Reading::ratio(Unit::Seconds, crowded, "alone", alone))
    }),
    row("exec-pipe", "One thread wakes another through a pipe", AtMost(20e-6), |programs| {
        Ok(Reading::plain(Unit::Seconds, turn(programs, "pipe-turns")?))
    }),
    row("exec-threads", "4,000 threads", LINEAR, |programs| {
        against_a_tenth(programs, "threads", 4000)
    }),
    row("exec-processes", "1,000 processes", LINEAR, |programs| {
        against_a_tenth(programs, "processes", 1000)
    }),
    row("exec-qps", "20,000 QPs", LINEAR, |programs| {
        against_a_tenth(programs, "queue-pairs", 20_000)
    }),
    row("exec-regions", "20,000 regions", LINEAR, |programs| {
        against_a_tenth(programs, "regions", 20_000)
    }),
    row("exec-objects", "Each other kind of object: the worst", LINEAR, jobs::objects),
    row("idle", "An hour of busy-polling", AtMost(0.01), |programs| {
        Ok(Reading::plain(Unit::Seconds, programs.own("idle", 100)?.rate().recip()))
    }),
    row("sweep", "`sweep rc-lossy` on 2 cores", AtLeast(1.8), |programs| {
        let (two, one) = (sweep(programs, "2")?, sweep(programs, "1")?);
        Ok(Reading::ratio(Unit::Rate("seeds"), two, "1 core", one))
    }),
    row("mesh", "1,024 hosts with 64 RC peers each", AtMost(GIB), |programs| {
        Ok(Reading::plain(Unit::Bytes, programs.own("mesh", 1024)?.peak_bytes))
    }),
    row("cluster", "16,384 hosts with a million QPs", AtMost(8.0 * GIB), |programs| {
        Ok(Reading::plain(Unit::Bytes, programs.own("cluster", 16_384)?.peak_bytes))
    }),
    row("group", "A multicast group of 1,024", AtMost(GIB), |programs| {
        Ok(Reading::plain(Unit::Bytes, programs.own("group", 1024)?.peak_bytes))
    }),
    row("qp", "A QP with nothing posted", AtMost(2.0 * KIB), |programs| {
        let (many, few) = (programs.own("qps", 50_000)?, programs.own("qps", 1000)?);
        let each = (many.peak_bytes - few.peak_bytes) / (many.count - few.count);
        Ok(Reading::plain(Unit::Bytes, each))
    }),
    row("messages-time", "5 million messages: time", AtMost(11.0), |programs| {
        let (many, few) = (programs.own("stream", 5_000_000)?, programs.own("stream", 500_000)?);
        Ok(Reading::ratio(Unit::Seconds, many.seconds, "a tenth", few.seconds))
    }),
    row("messages-memory", "5 million messages: memory", NO_GROWTH, |programs| {
        growth(programs, "stream", 5_000_000)
    }),
    row("hosts", "A mesh of 1,000 hosts: time per message", AtMost(2.0), |programs| {
        let [many, few] = [programs.own("mesh", 1000)?, programs.own("mesh", 100)?]
            .map(|mesh| (mesh.rate() * MESH_MESSAGES_PER_HOST as f64).recip());
        Ok(Reading::ratio(Unit::Seconds, many, "a tenth", few))
    }),
    row("fat-tree", "A permutation on 1,024 hosts, at MTU 1024", HOPS, |programs| {
        permutation(programs, "permutation")
    }),
    row("fat-tree-jumbo", "The same at MTU 4096", HOPS, |programs| {
        permutation(programs, "jumbo-permutation")
    }),
    row("fat-tree-small", "The same with 64-byte WRITEs", HOPS, |programs| {
        permutation(programs, "small-permutation")
    }),
    row("fat-tree-memory", "`fat-tree`: memory", AtMost(GIB), |programs| {
        Ok(Reading::plain(Unit::Bytes, programs.hops("permutation", 1024)?.peak_bytes))
    }),
    row("fat-tree-hosts", "`fat-tree`: time per hop", AtMost(2.0), |programs| {
        let [many, few] = [programs.hops("permutation", 1024)?, programs.hops("permutation", 102)?];
        Ok(Reading::ratio(Unit::Seconds, many.rate().recip(), "a tenth", few.rate().recip()))
    }),
    row("seeds", "A million tiny simulations: memory", NO_GROWTH, |programs| {
        growth(programs, "tiny", 1_000_000)
    }),
];

/// `rate` is in MiB a second.
fn against_memcpy(programs: &Programs, rate: f64) -> Result<Reading> {
    let peer = programs.own("memcpy", 10_000)?.rate();
    Ok(Reading::ratio(Unit::Rate("bytes"), rate * MIB as f64, "memcpy", peer * MIB as f64))
}

fn permutation(programs: &Programs, work: &str) -> Result<Reading> {
    let peer = programs.turmoil("stream", 1_000_000)?.rate();
    Ok(Reading::ratio(Unit::Rate("hops"), programs.hops(work, 1024)?.rate(), "turmoil", peer))
}

fn growth(programs: &Programs, work: &str, count: u64) -> Result<Reading> {
    let (many, few) = (programs.own(work, count)?, programs.own(work, count / 10)?);
    Ok(Reading::excess(Unit::Bytes, many.peak_bytes, "a tenth", few.peak_bytes))
}

/// The seconds that each turn adds to a run.
fn turn(programs: &Programs, work: &str) -> Result<f64> {
    const TURNS: u64 = 100_000;
    Ok((programs.guest(work, TURNS)? - programs.guest(work, 0)?) / TURNS as f64)
}

fn against_a_tenth(programs: &Programs, work: &str, count: u64) -> Result<Reading> {
    let (many, few) = (programs.guest(work, count)?, programs.guest(work, count / 10)?);
    Ok(Reading::ratio(Unit::Seconds, many, "a tenth", few))
}

/// Messages a second, over the whole command.
fn perftest(programs: &Programs, tool: &str, size: usize, count: u64) -> Result<f64> {
    let server = format!("{tool} -s {size} -n {count} --noPeak");
    let (report, seconds) = programs.verbsim("exec", &[&server, &format!("{server} host1")])?;
    let packets = count * size.div_ceil(4096) as u64;
    let arrived = &report["ports"]["host1/verbsim0:1"]["received"];
    ensure!(*arrived == packets, "{tool}'s server received {arrived} packets, not {packets}");
    Ok(count as f64 / seconds)
}

/// Messages a second, over the whole command.
fn rc(programs: &Programs) -> Result<f64> {
    const MESSAGES: u64 = 2_000_000;
    let workload =
        json!({ "type": "rc", "client": "a", "server": "b", "size": 64, "messages": MESSAGES });
    let mut file = tempfile::Builder::new().suffix(".json").tempfile()?;
    write!(file, "{}", json!({ "hosts": ["a", "b"], "workloads": [workload] }))?;
    Ok(MESSAGES as f64 / programs.verbsim("run", &[&file.path().to_string_lossy()])?.1)
}

/// Seeds a second.
fn sweep(programs: &Programs, jobs: &str) -> Result<f64> {
    const SEEDS: u64 = 1000;
    let args = ["rc-lossy", "--seeds", &SEEDS.to_string(), "--jobs", jobs];
    let (report, seconds) = programs.verbsim("sweep", &args)?;
    ensure!(report["runs"] == SEEDS, "the sweep made {} runs, not {SEEDS}", report["runs"]);
    Ok(SEEDS as f64 / seconds)
}
