//! The transports, unchanged, between the two Soft-RoCE devices of the test guest.

mod programs;

use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::{Barrier, mpsc};
use std::time::Duration;

use programs::{GROUP, RingTraffic, Talk, payload};
use verbsim_transports::discovery::{self, EndpointKind, Hint, Hints};
use verbsim_transports::rendezvous::Completions;
use verbsim_transports::{Error, Transport, multicast, rc, rendezvous, ring};
use verbsim_verbs::ibverbs::Options;
use verbsim_verbs::{AckTimeout, CmAddr, Context, Errno, PortSpace};

const PATIENCE: Duration = Duration::from_secs(60);

fn device(end: usize) -> Context {
    Options::new().device(format!("rxe{end}")).open().unwrap()
}

/// Runs `program` on both devices at once.
fn on_both<T: Send>(program: impl Fn(usize, &Context) -> T + Sync) -> [T; 2] {
    std::thread::scope(|scope| {
        let program = &program;
        [0, 1].map(|end| scope.spawn(move || program(end, &device(end)))).map(|t| t.join().unwrap())
    })
}

fn shell(command: &str) {
    assert!(Command::new("sh").args(["-c", command]).status().unwrap().success(), "{command}");
}

/// Drops 5% of what rxe1 sends, for as long as it lives.
struct Loss;

fn lossy() -> Loss {
    shell("tc qdisc add dev veth1 root netem loss 5%");
    Loss
}

impl Drop for Loss {
    fn drop(&mut self) {
        shell("tc qdisc del dev veth1 root");
    }
}

fn talks(count: usize, sizes: &[usize]) -> [Talk; 2] {
    let sizes = [0, 1].map(|end| sizes.iter().copied().cycle().skip(end).take(count).collect());
    [0, 1].map(|end| Talk { end, sizes: sizes.clone(), hold: Duration::ZERO, patience: PATIENCE })
}

fn talk_rc(config: &rc::Config, count: usize) {
    let talks = talks(count, &[0, 1, 1024, 4096]);
    let mut server = rc::Endpoint::new(&device(0), config).unwrap();
    let mut client = rc::Endpoint::new(&device(1), config).unwrap();
    client.connect(server.listen((device(0).ip().unwrap(), 0)).unwrap()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(talks[1].over_rc(server), Ok(talks[1].success())));
        assert_eq!(talks[0].over_rc(client), Ok(talks[0].success()));
    });
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn rc_carries_traffic_both_ways_with_no_rnr() {
    talk_rc(&rc::Config::default().rnr_retry(0), 3000);
    talk_rc(&rc::Config::boot_link().rnr_retry(0), 200);
    let _loss = lossy();
    talk_rc(
        &rc::Config::default().recv_depth(16).rnr_retry(0).ack_timeout(Some(AckTimeout(13))),
        200,
    );
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn rc_grows_its_queue_and_its_probes_pass() {
    let config = rc::Config::boot_link().probe_idle(true).probe_interval(Duration::from_millis(10));
    let context = device(0);
    let mut endpoint = rc::Endpoint::new(&context, &config).unwrap();
    let address = endpoint.listen((context.ip().unwrap(), 0)).unwrap();
    for _ in 0..5 {
        endpoint.connect(address).unwrap();
    }
    let (mut connected, mut deadline) = (0, context.now() + PATIENCE);
    while let Some(event) = endpoint.wait_until(deadline).unwrap() {
        match event {
            rc::Event::Request { conn, .. } => endpoint.accept(conn).unwrap(),
            rc::Event::Connected { .. } => connected += 1,
            event => panic!("{event:?}"),
        }
        if connected == 10 {
            deadline = context.now() + Duration::from_millis(500);
        }
    }
    assert_eq!(connected, 10);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn the_boot_link_connects_by_ip() {
    let (tell, told) = mpsc::channel();
    let (listen, first) = ((device(0).ip().unwrap(), 0), rc::MAX_FIRST_MESSAGE_IP);
    let target = std::thread::spawn(move || {
        let mut endpoint = rc::Endpoint::new(&device(0), &rc::Config::boot_link()).unwrap();
        tell.send(endpoint.listen(listen).unwrap()).unwrap();
        while let Some(event) = endpoint.wait_until(device(0).now() + PATIENCE).unwrap() {
            match event {
                rc::Event::Request { conn, message, .. } => {
                    endpoint.accept_with(conn, &message.unwrap()).unwrap()
                }
                rc::Event::Closed { reason, .. } => return reason,
                _ => {}
            }
        }
        panic!("the loader never came");
    });
    let mut loader = rc::Endpoint::new(&device(1), &rc::Config::boot_link()).unwrap();
    let conn = loader.connect_lazily(told.recv().unwrap()).unwrap();
    loader.send(conn, &payload(0, 0, first)).unwrap();
    let event = loader.wait();
    assert!(matches!(event, Ok(rc::Event::Connected { .. })), "{event:?}");
    let Ok(rc::Event::Message { message, .. }) = loader.wait() else { panic!("no answer") };
    assert_eq!(*message, *payload(0, 0, first));
    loader.disconnect(conn).unwrap();
    assert!(matches!(loader.wait(), Ok(rc::Event::Closed { reason: Ok(()), .. })));
    assert_eq!(target.join().unwrap(), Ok(()));
}

/// Linux binds native addresses to InfiniBand ports only.
#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn the_boot_link_by_gid_is_refused_on_roce() {
    let address =
        CmAddr::Ib { gid: device(0).gid().unwrap(), service_id: PortSpace::Ib.service_id(7) };
    let [mut target, mut loader] =
        [0, 1].map(|end| rc::Endpoint::new(&device(end), &rc::Config::boot_link()).unwrap());
    for refusal in [target.listen(address).unwrap_err(), loader.connect(address).unwrap_err()] {
        assert!(
            matches!(&refusal, Error::Call(error) if error.errno() == Errno::ENODEV),
            "{refusal}"
        );
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn multicast_carries_a_message_of_exactly_the_mtu() {
    let joined = Barrier::new(2);
    let heard = on_both(|end, context| {
        let mtu = context.query_port(1).unwrap().active_mtu.bytes();
        let config = multicast::Config::default().max_message(mtu);
        let mut member = multicast::Member::join(context, GROUP, &config).unwrap();
        assert!(matches!(member.wait(), Ok(multicast::Event::Joined)));
        joined.wait();
        member.send(&payload(end, 0, mtu)).unwrap();
        let mut heard = [false; 2];
        while heard != [true; 2]
            && let Some(event) = member.wait_until(context.now() + PATIENCE / 6).unwrap()
        {
            let multicast::Event::Message(message) = event else { panic!("{event:?}") };
            heard[(0..2).position(|end| *message == *payload(end, 0, mtu)).unwrap()] = true;
        }
        heard
    });
    assert_eq!(heard, [[true; 2]; 2]);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn the_ring_keeps_one_order_under_loss() {
    let members = [0, 1].map(|end| device(end).ip().unwrap()).to_vec();
    let traffic = RingTraffic {
        members,
        config: ring::Config::default(),
        messages: 500,
        interval: Duration::ZERO,
    };
    let (_loss, done) = (lossy(), AtomicUsize::new(0));
    let [first, second] = on_both(|_, context| traffic.run(context, &done).unwrap());
    assert_eq!(first.len(), 1000);
    assert_eq!(first, second);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn rendezvous_carries_small_and_large_messages_both_ways() {
    for completions in [Completions::Events, Completions::Poll] {
        let talks = talks(20, &[0, 32 << 10, (32 << 10) + 1, 1 << 20, 100]);
        let (config, addresses) =
            (rendezvous::Config::default().completions(completions), Default::default());
        let outcomes = on_both(|end, context| {
            talks[end].over_rendezvous(rendezvous::Endpoint::new(context, &config)?, &addresses)
        });
        assert_eq!(outcomes, talks.each_ref().map(|talk| Ok(talk.success())));
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn discovery_finds_both_devices_and_filters_them() {
    let look = |hints: Hints| discovery::discover(&device(0), &hints).unwrap();
    let mut entries = look(Hints::default()).entries;
    entries.sort_by(|a, b| a.domain.cmp(&b.domain));
    let domains: Vec<_> = entries.iter().map(|entry| &*entry.domain).collect();
    assert_eq!(domains, ["rxe0", "rxe0-dgram", "rxe1", "rxe1-dgram"]);
    assert_eq!(look(Hints::default().interface(Some("veth1".into()))).entries, entries[2..]);
    let queues = entries[0].queues;
    assert!(queues.max_send_wr >= 384 && queues.max_send_sge >= 4 && queues.max_inline_data >= 64);
    assert_eq!((&*entries[0].fabric, entries[1].max_message), ("IB-0xfe80000000000000", 4096));

    let [first, second] = [1, 2].map(|host| Some([192, 0, 2, host].into()));
    let found =
        look(Hints::default().source(second).destination(first).kind(Some(EndpointKind::Ud)));
    assert_eq!(found.entries, entries[3..]);
    let found = look(Hints::default().inject_size(1 << 20));
    assert!(found.entries.is_empty());
    assert_eq!(found.excluded.iter().filter(|out| out.hint == Some(Hint::InjectSize)).count(), 4);
}
