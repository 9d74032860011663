//! What a test's output says of who ran when.

use std::io::Write;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tracing::{info, info_span};
use tracing_subscriber::fmt::format::Writer;
use verbsim::sim::{current_host, current_time};
use verbsim::{Fault, Sim};

use crate::{MS, Outcome};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The lines that `test` logs, each after its simulated millisecond.
fn lines(test: impl FnOnce() -> Outcome) -> Outcome<Vec<String>> {
    let log = Log::default();
    let (writer, clock): (_, fn(&mut Writer<'_>) -> _) = (log.clone(), |out| {
        write!(out, "{}", current_time().unwrap_or_default().as_nanos() / 1_000_000)
    });
    let subscriber = tracing_subscriber::fmt().with_timer(clock).with_level(false);
    let subscriber = subscriber.with_target(false).with_writer(move || writer.clone());
    tracing::subscriber::with_default(subscriber.finish(), test)?;
    let text = String::from_utf8(log.0.lock().unwrap().clone())?;
    Ok(text.lines().map(Into::into).collect())
}

#[test]
fn a_line_has_its_own_hosts_spans_and_time() -> Outcome {
    let lines = lines(|| {
        let _test = info_span!("test").entered();
        let mut sim = Sim::builder().fault(Fault::crash("c").at(MS / 2)).build()?;
        for (host, millis) in [("a", 1), ("b", 2), ("c", 3)] {
            sim.host(host, move |ctx| {
                let _work = info_span!("work", millis).entered();
                ctx.sleep(MS * millis).map(|()| info!("{}", current_host().unwrap()))
            });
        }
        sim.run()?;
        info!("{:?}", current_host());
        Ok(())
    })?;
    let expected = [
        "1 host{name=a since=0ns}:work{millis=1}: a",
        "2 host{name=b since=0ns}:work{millis=2}: b",
        "2 test: None",
    ];
    assert_eq!(lines, expected);
    Ok(())
}

#[test]
fn outside_a_span_the_hosts_own_has_the_time_of_its_waking() -> Outcome {
    let lines = lines(|| {
        let mut sim = Sim::builder().build()?;
        Ok(sim.host("a", |ctx| ctx.sleep(5 * MS).map(|()| info!("up"))).run()?)
    })?;
    assert!(
        matches!(&lines[..], [line] if line.starts_with("5 host{name=a since=5.")),
        "{lines:?}"
    );
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_host_that_blocks_on_anothers_mutex_is_named() -> Outcome {
    const INNER: &str = "VERBSIM_TEST_BLOCKS";
    if std::env::var_os(INNER).is_some() {
        static LOCK: Mutex<()> = Mutex::new(());
        let mut sim = Sim::builder().seed(9).build()?;
        for host in ["holder", "waiter"] {
            sim.host(host, |ctx| LOCK.lock().map(|_held| ctx.sleep(MS).unwrap()));
        }
        return Ok(sim.run()?);
    }
    let ran =
        Command::new(std::env::current_exe()?).arg("anothers_mutex").env(INNER, "").output()?;
    let said = String::from_utf8(ran.stderr)?;
    assert!(said.contains("seed 9: the program on waiter blocks on a std Mutex"), "{said}");
    assert_eq!(ran.status.code(), Some(101));
    Ok(())
}
