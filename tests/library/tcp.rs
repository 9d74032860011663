//! The side channel on the simulator. Soft-RoCE's tests hold Linux's to the same.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use verbsim::{Errno, Fault, Instant, Packets, Search, Sim, SimBuilder, TcpListener, TcpStream};

use crate::{MS, Outcome};

fn connected(fabric: SimBuilder) -> Outcome<(Sim, TcpStream, TcpStream)> {
    let sim = fabric.timeout(Duration::from_secs(3600)).build()?;
    let (a, b) = (sim.context("a")?, sim.context("b")?);
    let listener = TcpListener::bind(&b, ([0; 4], 0))?;
    let client = TcpStream::connect(&a, (b.ip()?, listener.local_addr()?.port()))?;
    let server = listener.accept()?;
    assert_eq!(client.local_addr()?, server.peer_addr()?);
    Ok((sim, client, server))
}

#[test]
fn a_stream_survives_loss_and_a_slow_reader_and_outlasts_its_writer() {
    let loss = Fault::loss(0.1).packets(Packets::Ip);
    Search::seeds(1..=10).fault(loss).fault(Fault::duplicate(0.1)).run(|fabric| {
        let bytes = || (0..900_000_u32).map(|at| (at % 251) as u8);
        let mut sim = fabric.strict().build()?;
        sim.host("reader", move |ctx| -> Outcome {
            let mut stream = TcpListener::bind(&ctx, (ctx.ip()?, 7))?.accept()?;
            ctx.sleep(5000 * MS)?;
            let mut got = Vec::new();
            stream.read_to_end(&mut got)?;
            assert!(got.into_iter().eq(bytes()));
            Ok(())
        });
        sim.host("writer", move |ctx| -> Outcome {
            ctx.sleep(MS)?;
            let mut stream = TcpStream::connect(&ctx, (ctx.lookup_host("reader")?, 7))?;
            stream.write_all(&Vec::from_iter(bytes()))?;
            Ok(())
        });
        sim.run()
    });
}

#[test]
fn a_connection_that_cannot_be_made_says_why() -> Outcome {
    let sim = Sim::builder().host("c").fault(Fault::partition([["a"], ["c"]])).build()?;
    let (a, b) = (sim.context("a")?, sim.context("b")?);
    let errno = |ip| TcpStream::connect(&a, (ip, 7)).unwrap_err().errno();
    assert_eq!(errno(b.ip()?), Errno::ECONNREFUSED);
    assert_eq!(errno([10, 9, 9, 9].into()), Errno::EHOSTUNREACH);
    assert_eq!(errno(a.lookup_host("c")?), Errno::ETIMEDOUT);
    // Linux's six retries, each after twice the wait, from 1 s.
    assert_eq!((a.now() - Instant::ZERO).as_secs(), 127);
    let _taken = TcpListener::bind(&a, ([0; 4], 7))?;
    assert_eq!(TcpListener::bind(&a, (a.ip()?, 7)).unwrap_err().errno(), Errno::EADDRINUSE);
    assert_eq!(TcpListener::bind(&a, (b.ip()?, 8)).unwrap_err().errno(), Errno::EADDRNOTAVAIL);
    TcpStream::connect(&a, ([127, 0, 0, 1], 7))?;
    Ok(())
}

#[test]
fn a_crash_is_silent_until_the_host_is_back_to_reset_the_connection() -> Outcome {
    let crash = || Sim::builder().fault(Fault::crash("b").at(MS).restart_after(50 * MS));
    let (_sim, mut client, _server) = connected(crash())?;
    let hang = client.read(&mut [0]).unwrap_err().to_string();
    assert!(hang.contains("waits for bytes by TCP from 127.1.0.2:"), "{hang}");
    client.write_all(b"anyone?")?;
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    Ok(())
}

#[test]
fn an_end_that_has_shut_down_still_reads_and_one_that_leaves_bytes_unread_resets() -> Outcome {
    let (_sim, mut client, mut server) = connected(Sim::builder())?;
    client.shutdown()?;
    assert_eq!(client.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert_eq!(server.read(&mut [0])?, 0);
    server.write_all(b"xy")?;
    assert_eq!(client.read(&mut [0])?, 1);

    let (_sim, mut client, mut server) = connected(Sim::builder())?;
    server.write_all(b"xy")?;
    client.read_exact(&mut [0])?;
    drop(client);
    assert_eq!(server.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    Ok(())
}

#[test]
fn a_peer_that_has_forgotten_a_connection_resets_it() -> Outcome {
    let crash = Fault::crash("b").at(5 * MS).restart_after(MS);
    let (sim, mut client, _server) = connected(Sim::builder().host("a").host("b").fault(crash))?;
    let a = sim.context("a")?;
    a.sleep(10 * MS)?;
    client.shutdown()?;
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);

    let listener = TcpListener::bind(&a, (a.ip()?, 7))?;
    let mut unaccepted = TcpStream::connect(&a, (a.ip()?, 7))?;
    drop(listener);
    assert_eq!(unaccepted.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    Ok(())
}
