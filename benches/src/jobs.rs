//! Real programs under `verbsim exec`, each set against the same job run natively.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::programs::Programs;
use crate::reading::{Reading, Unit};

const MPIRUN: &str = "mpirun.openmpi --allow-run-as-root --bind-to none";
/// Ranks that share a core must not spin through their time.
const SHARED_MEMORY: &str =
    "--oversubscribe --mca pml ob1 --mca btl self,vader --mca mpi_yield_when_idle 1";

/// The CPU time of the processes that `work` starts and waits for, with all their descendants.
fn children_time(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let so_far = || -> Result<f64> {
        // After the name, the 14th and 15th fields are in hundredths of a second.
        let stat = fs::read_to_string("/proc/self/stat")?;
        let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(13).take(2);
        Ok(fields.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
    };
    let before = so_far()?;
    work()?;
    Ok(so_far()? - before)
}

fn verbsim_time(programs: &Programs, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    programs.verbsim_path().and_then(|_| children_time(work))
}

fn shell(line: &str) -> Result<()> {
    let output = Command::new("sh").args(["-c", line]).output()?;
    ensure!(output.status.success(), "`{line}` failed: {output:?}");
    Ok(())
}

pub fn seed(programs: &Programs) -> Result<Reading> {
    const SEEDS: usize = 200;
    let commands = ["rping -s -C 10", "rping -c -a host1 -C 10"];
    let own = verbsim_time(programs, || {
        let seeds = format!("--seeds={SEEDS}");
        let options = [&*seeds, "--jobs=1", "--fault=timing", "--no-shrink"];
        // Some seeds find bugs of rping's, and count all the same.
        let report = programs.report("exec", &[&options[..], &commands].concat())?;
        ensure!(report["runs"] == SEEDS, "the sweep made {} runs, not {SEEDS}", report["runs"]);
        Ok(())
    })?;
    let native = children_time(|| {
        for words in [["-s", "-C10"], ["-c", "-a127.0.0.1"]].repeat(SEEDS) {
            let quiet = Stdio::null;
            let status =
                Command::new("rping").args(words).stdout(quiet()).stderr(quiet()).status()?;
            ensure!(!status.success(), "this row needs a machine with no RDMA device");
        }
        Ok(())
    })?;
    Ok(Reading::ratio(Unit::Seconds, own / SEEDS as f64, "starting both", native / SEEDS as f64))
}

pub fn replies(programs: &Programs) -> Result<Reading> {
    const REQUESTS: u64 = 20_000;
    let own = verbsim_time(programs, || programs.guest("replies", REQUESTS).map(drop))?;
    let native = programs.own("tcp-replies", REQUESTS)?.seconds;
    Ok(Reading::ratio(Unit::Seconds, own / REQUESTS as f64, "TCP", native / REQUESTS as f64))
}

pub fn objects(programs: &Programs) -> Result<Reading> {
    const MANY: [&str; 9] =
        ["pd", "cq", "srq", "ah", "window", "mapping", "listener", "flushed", "resolved"];
    /// Most of these take descriptors.
    const FEWER: [&str; 5] = ["channel", "context", "connection", "socket", "timer"];
    let folder = TempDir::new()?;
    fs::write(folder.path().join("objects.c"), include_str!("objects.c"))?;
    let mut compiler = Command::new("cc");
    compiler.args(["objects.c", "-lrdmacm", "-libverbs"]).current_dir(&folder);
    ensure!(compiler.status()?.success(), "cc failed");
    let program = folder.path().join("a.out").to_string_lossy().into_owned();
    let time = |kind, count: u32| -> Result<f64> {
        Ok(programs.verbsim("exec", &["--allow=leak", "--", &program, kind, &count.to_string()])?.1)
    };
    let kinds = MANY.map(|it| (it, 20_000)).into_iter().chain(FEWER.map(|it| (it, 4000)));
    let readings = kinds.map(|(kind, count)| {
        let name = format!("a tenth of the {kind}s");
        Ok(Reading::ratio(Unit::Seconds, time(kind, count)?, &name, time(kind, count / 10)?))
    });
    let readings = readings.collect::<Result<Vec<_>>>()?;
    Ok(readings.into_iter().max_by(|a, b| a.result.total_cmp(&b.result)).expect("there are kinds"))
}

pub fn hpcc(programs: &Programs) -> Result<Reading> {
    // After two lines of comment, a value a line: a matrix of order 1,000 on a grid of 2 by 2.
    let input =
        "- - HPL.out 8 1 1000 1 80 0 1 2 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0\n";
    let folder = TempDir::new()?;
    fs::write(folder.path().join("hpccinf.txt"), input.replace(' ', "\n"))?;
    let reading = mpi(programs, 4, &folder, "hpcc")?;
    let results = fs::read_to_string(folder.path().join("hpccoutf.txt"))?;
    ensure!(results.matches("Success=1").count() == 2, "hpcc's own checks failed");
    Ok(reading)
}

pub fn allreduce(programs: &Programs) -> Result<Reading> {
    let folder = TempDir::new()?;
    fs::write(folder.path().join("allreduce.c"), include_str!("allreduce.c"))?;
    let mut compiler = Command::new("mpicc.openmpi");
    ensure!(compiler.arg("allreduce.c").current_dir(&folder).status()?.success(), "mpicc failed");
    mpi(programs, 64, &folder, "./a.out")
}

fn mpi(programs: &Programs, ranks: usize, folder: &TempDir, program: &str) -> Result<Reading> {
    let job = format!("--wdir {} {program}", shlex::try_quote(&folder.path().to_string_lossy())?);
    let hosts = Vec::from_iter((1..=ranks).map(|number| format!("host{number}"))).join(",");
    let launcher = "--mca plm_rsh_agent 'verbsim rsh' --mca pml ucx";
    let args = [format!("--hosts={ranks}"), format!("{MPIRUN} {launcher} --host {hosts} {job}")];
    let own = verbsim_time(programs, || {
        let report = programs.report("exec", &args.each_ref().map(String::as_str))?;
        let has_traffic = report["fabric"]["packets"].as_u64() > Some(0);
        ensure!(report["passed"] == true && has_traffic, "{program} did not pass over the fabric");
        Ok(())
    })?;
    let native = children_time(|| shell(&format!("{MPIRUN} {SHARED_MEMORY} -np {ranks} {job}")))?;
    Ok(Reading::ratio(Unit::Seconds, own, "shared memory", native))
}
