//! The futures, on the simulator.

mod programs;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use programs::{MS, Outcome};
use verbsim_async::rc::{Config, Endpoint};
use verbsim_async::{Runtime, block_on};
use verbsim_sim::search::Search;
use verbsim_sim::{Fault, Rule, Sim, SimBuilder, SimError};
use verbsim_transports::Error;
use verbsim_verbs::{CmEventKind, PortSpace, RemoteAddr, WcStatus};

fn run(
    fabric: SimBuilder,
    server: impl AsyncFnOnce(Runtime) -> Outcome + 'static,
    client: impl AsyncFnOnce(Runtime, std::net::IpAddr) -> Outcome + 'static,
) -> Result<u64, SimError> {
    let mut sim = fabric.build()?;
    sim.host("server", |ctx| block_on(&ctx, server));
    sim.host("client", |ctx| {
        let server = ctx.lookup_host("server")?;
        block_on(&ctx, async |rt| client(rt, server).await)
    });
    sim.run().map(|()| sim.stats().trace_hash)
}

fn awkward() -> Search {
    Search::seeds(1..=30).fault(Fault::timing()).fault(Fault::loss(0.01))
}

#[test]
fn a_dropped_future_loses_no_byte_or_completion() {
    awkward()
        .run(|it| run(it.strict(), programs::receive_by_hand, programs::send_by_hand).map(drop));
}

#[test]
fn a_connection_carries_messages_and_one_sided_operations() {
    awkward().run(|it| run(it.strict(), programs::serve, programs::call).map(drop));
    let chaos = Search::seeds(1..=30).fault(Fault::chaos());
    chaos.run(|it| run(it, programs::serve, programs::call).map(drop));
    let hash = || run(Sim::builder().fault(Fault::timing()), programs::serve, programs::call);
    assert_eq!(hash().unwrap(), hash().unwrap());
}

async fn listen(rt: Runtime) -> Outcome {
    let endpoint = Endpoint::new(&rt, &Config::default())?;
    endpoint.listen((rt.ip()?, 7))?;
    assert!(endpoint.accept().await?.recv().await.is_err());
    Ok(())
}

async fn connect(
    rt: &Runtime,
    ip: std::net::IpAddr,
) -> Outcome<(Endpoint, verbsim_async::rc::Connection)> {
    let endpoint = Endpoint::new(rt, &Config::default())?;
    rt.sleep(MS).await;
    let conn = endpoint.connect((ip, 7)).await?;
    Ok((endpoint, conn))
}

#[test]
fn whoever_waits_on_a_connection_that_fails_gets_the_reason() -> Outcome {
    run(Sim::builder().allow(Rule::ALL), listen, async |rt, ip| {
        let (endpoint, conn) = connect(&rt, ip).await?;
        let refused = conn.read(endpoint.pd().alloc_buffer(8)?, RemoteAddr::default()).await;
        assert_eq!(refused.unwrap_err(), Error::Completion(WcStatus::RemoteAccessError));
        Ok(())
    })?;
    for (fault, reason) in [
        (Fault::crash("server"), Error::Completion(WcStatus::RetryExceeded)),
        (Fault::device_remove("client"), Error::DeviceRemoved),
    ] {
        run(Sim::builder().fault(fault.at(10 * MS)), listen, async move |rt, ip| {
            let (_, conn) = connect(&rt, ip).await?;
            assert_eq!(conn.recv().await.unwrap_err(), reason);
            assert_eq!(conn.send(b"").await.unwrap_err(), reason);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_cm_event_is_awaited() -> Outcome {
    run(
        Sim::builder(),
        async |_| Ok(()),
        async |rt, ip| {
            let channel = rt.create_cm_channel()?;
            let id = channel.create_id(PortSpace::Tcp)?;
            assert!(rt.timeout(MS, rt.cm_event(&channel)).await.is_err());
            id.resolve_addr((ip, 7), MS)?;
            assert_eq!(rt.cm_event(&channel).await?.kind, CmEventKind::AddrResolved);
            Ok(())
        },
    )?;
    Ok(())
}

#[test]
fn the_order_of_tasks_follows_from_the_seed() {
    let order = |seed| {
        let (sim, order) =
            (Sim::builder().seed(seed).build().unwrap(), Arc::new(Mutex::new(Vec::new())));
        block_on(&sim.context("a").unwrap(), async |rt| -> Outcome {
            let spawn = |(task, order): (u8, Arc<Mutex<Vec<u8>>>)| {
                rt.spawn(async move { order.lock().unwrap().push(task) })
            };
            spawn((9, order.clone())).abort();
            for task in [0, 1, 2].map(|task| spawn((task, order.clone()))) {
                task.await;
            }
            Ok(())
        })
        .unwrap();
        std::mem::take(&mut *order.lock().unwrap())
    };
    assert_eq!(order(5), order(5));
    assert_eq!(BTreeSet::from_iter((1..=60).map(order)).len(), 3 * 2);
}

#[test]
fn one_host_wakes_anothers_task_and_a_task_that_nobody_wakes_is_a_deadlock() -> Outcome {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let wake = async |rt: Runtime, _| {
        rt.sleep(MS).await;
        sender.send(()).map_err(|()| "nobody waits".into())
    };
    run(Sim::builder(), async |_| Ok(receiver.await?), wake)?;
    let stuck = run(Sim::builder(), async |_| std::future::pending().await, async |_, _| Ok(()));
    assert!(matches!(stuck, Err(SimError::Deadlock(_))), "{stuck:?}");
    let refused = Runtime::tokio(&Sim::builder().build()?.context("a")?).unwrap_err();
    assert!(refused.message().contains("needs block_on"), "{refused}");
    Ok(())
}

#[test]
fn a_tasks_panic_fails_its_host() {
    let panics = async |rt: Runtime| {
        rt.spawn(async { panic!("in a task") });
        std::future::pending().await
    };
    let failed = run(Sim::builder(), panics, async |_, _| Ok(()));
    assert!(
        matches!(&failed, Err(SimError::Panicked(it)) if it.message == "in a task"),
        "{failed:?}"
    );
}

#[test]
fn a_read_is_over_before_the_message_that_follows_it() -> Outcome {
    let server = async |rt: Runtime| {
        let endpoint = Endpoint::new(&rt, &Config::default())?;
        let region =
            endpoint.pd().register_region(vec![1; 8], verbsim_verbs::Access::REMOTE_READ)?;
        endpoint.listen((rt.ip()?, 7))?;
        let conn = endpoint.accept().await?;
        conn.send(&region.remote().to_bytes()).await?;
        conn.recv().await?;
        region.write(0, &[2; 8]);
        Ok(conn.recv().await.map(drop)?)
    };
    run(Sim::builder(), server, async |rt, ip| {
        let (endpoint, conn) = connect(&rt, ip).await?;
        let at = RemoteAddr::from_bytes(&conn.recv().await?.unwrap())?;
        let mut read = std::pin::pin!(conn.read(endpoint.pd().alloc_buffer(8)?, at));
        let _ = std::future::poll_fn(|cx| std::task::Poll::Ready(read.as_mut().poll(cx))).await;
        conn.send(b"yours").await?;
        assert_eq!(*read.await?, [1; 8]);
        Ok(conn.disconnect().await?)
    })?;
    Ok(())
}

#[test]
fn a_dropped_endpoint_keeps_its_connections_and_takes_no_more() -> Outcome {
    let server = async |rt: Runtime| {
        let endpoint = Endpoint::new(&rt, &Config::default())?;
        endpoint.listen((rt.ip()?, 7))?;
        let conn = endpoint.accept().await?;
        drop(endpoint);
        Ok(conn.recv().await.map(drop)?)
    };
    run(Sim::builder(), server, async |rt, ip| {
        let (_endpoint, conn) = connect(&rt, ip).await?;
        assert!(connect(&rt, ip).await.is_err());
        Ok(conn.disconnect().await?)
    })?;
    Ok(())
}

#[test]
fn a_server_outlives_requests_that_are_withdrawn() {
    let server = async |rt: Runtime| {
        let endpoint = Endpoint::new(&rt, &Config::default())?;
        endpoint.listen((rt.ip()?, 7))?;
        rt.sleep(50 * MS).await;
        Ok(())
    };
    Search::seeds(1..=10).fault(Fault::timing()).run(|fabric| {
        let client = async |rt: Runtime, ip| {
            let endpoint = Endpoint::new(&rt, &Config::default())?;
            rt.sleep(5 * MS).await;
            for tenths in 1..12 {
                let _ = rt.timeout(tenths * MS / 10, endpoint.connect((ip, 7))).await;
            }
            Ok(())
        };
        run(fabric, server, client).map(drop)
    });
}

#[test]
fn a_read_sends_what_a_dropped_write_has_left() -> Outcome {
    const LEN: usize = 1 << 20;
    let server = async |rt: Runtime| {
        let mut stream = verbsim_async::TcpListener::bind(&rt, (rt.ip()?, 7))?.accept().await?;
        rt.sleep(10 * MS).await;
        stream.read_exact(&mut vec![0; LEN]).await?;
        Ok(stream.write_all(b"!").await?)
    };
    run(Sim::builder(), server, async |rt, ip| {
        rt.sleep(MS).await;
        let mut stream = verbsim_async::TcpStream::connect(&rt, (ip, 7)).await?;
        let _ = rt.timeout(MS, stream.write_all(&vec![7; LEN])).await;
        Ok(stream.read_exact(&mut [0]).await?)
    })?;
    Ok(())
}
