//! The promises of the boot link, of a rendezvous receiver's room, and of discovery.

use std::sync::OnceLock;

use proptest::collection::vec;
use proptest::prelude::*;
use verbsim_sim::{DeviceConfig, HostConfig, Sim};
use verbsim_transports::discovery::{Hints, discover};
use verbsim_transports::{Error, Result, Transport, rc, rendezvous};
use verbsim_verbs::{AckTimeout, CmEvent, Context};

use crate::bench::ms;
use crate::programs::payload;
use crate::properties::{CALM, config, rendezvous_config, weather};

fn boot_link(context: &Context) -> Result<rc::Endpoint> {
    let config = rc::Config::boot_link().ack_timeout(Some(AckTimeout(14))).rnr_retry(0);
    rc::Endpoint::new(context, &config)
}

/// Logs in, asks for an image, and keeps that through the close. It gives all that it received.
fn loader(context: &Context, login: &[u8], closes: bool) -> Result<Vec<Vec<u8>>> {
    let (mut end, mut held) = (boot_link(context)?, Vec::new());
    loop {
        context.sleep(ms(1))?;
        let conn = end.connect_lazily(([127, 1, 0, 2], 7))?;
        end.send(conn, login)?;
        let reason = loop {
            match end.wait()? {
                rc::Event::Connected { .. } => end.send(conn, b"request")?,
                rc::Event::Message { message, .. } => held.push(message),
                rc::Event::Closed { reason, .. } => break reason,
                _ => {}
            }
            if closes && held.len() == 2 {
                end.disconnect(conn)?;
            }
        };
        // Finding a route fails at once while a port is down, and the target may be slow to listen.
        let too_soon = matches!(
            reason,
            Err(Error::Unreachable(_) | Error::Rejected { reason: CmEvent::REJECT_NO_LISTENER })
        );
        if !too_soon || context.now() > CALM {
            return reason.map(|()| held.iter().map(|message| message.to_vec()).collect());
        }
    }
}

fn target(context: &Context, answer: &[u8], closes: bool) -> Result<Vec<Vec<u8>>> {
    let (mut end, mut heard) = (boot_link(context)?, Vec::new());
    end.listen((context.ip()?, 7))?;
    loop {
        match end.wait()? {
            rc::Event::Request { conn, message, .. } => {
                heard.extend(message.map(|message| message.to_vec()));
                end.accept_with(conn, answer)?;
            }
            rc::Event::Message { conn, message, .. } => {
                heard.push(message.to_vec());
                end.send(conn, b"image")?;
                if closes {
                    end.disconnect(conn)?;
                }
            }
            rc::Event::Closed { reason, .. } => return reason.map(|()| heard),
            _ => {}
        }
    }
}

/// Sends messages of these sizes and closes. Gives the numbers of those refused, and all received.
fn offer(
    end: &mut rendezvous::Endpoint,
    peer: rendezvous::PeerId,
    sizes: &[usize],
) -> Result<(Vec<usize>, Vec<Vec<u8>>)> {
    let (mut sent, mut refused, mut received) = (0, Vec::new(), Vec::new());
    loop {
        while let Some(len) = sizes.get(sent) {
            match end.send(peer, &payload(0, sent, *len)) {
                Err(Error::WouldBlock) => break,
                result => sent += result.map(|_| 1)?,
            }
            if sent == sizes.len() {
                end.disconnect(peer)?;
            }
        }
        match end.wait()? {
            rendezvous::Event::Refused { id, .. } => refused.push(id.0 as usize),
            rendezvous::Event::Message { message, .. } => received.push(message.to_vec()),
            rendezvous::Event::Closed { reason, .. } => {
                return reason.map(|()| (refused, received));
            }
            _ => {}
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_boot_link_logs_in_and_closes_with_a_message_held(
        weather in weather(1..20_000),
        (login, answer) in (vec(any::<u8>(), 0..=44), vec(any::<u8>(), 0..=184)),
        loader_closes: bool,
    ) {
        let expected = [[answer.clone(), b"image".to_vec()], [login.clone(), b"request".to_vec()]];
        let (heard, _) = weather.run(2, move |end, context| match end {
            0 => loader(context, &login, loader_closes),
            _ => target(context, &answer, !loader_closes),
        });
        prop_assert_eq!(heard, expected);
    }

    #[test]
    fn rendezvous_refuses_just_what_exceeds_the_room_and_delivers_the_rest_in_order(
        weather in weather(1..20_000),
        configs in [rendezvous_config(), rendezvous_config()],
        (room, sizes) in (0..8000usize, vec(0..8000usize, 1..20)),
    ) {
        let most = room.max(configs[0].eager_limit.min(configs[1].eager_limit));
        let (fit, too_large): (Vec<_>, Vec<_>) = (0..sizes.len()).partition(|at| sizes[*at] <= most);
        let expected: Vec<_> = fit.into_iter().map(|at| payload(0, at, sizes[at])).collect();
        let addresses = [OnceLock::new(), OnceLock::new()];
        let (ends, _) = weather.run(2, move |own, context| {
            let mut end = rendezvous::Endpoint::new(context, &configs[own].clone().room(room))?;
            let (peer, address) = end.open()?;
            addresses[own].get_or_init(|| address);
            while addresses[1 - own].get().is_none() {
                context.sleep(ms(1) / 10)?;
            }
            end.connect(peer, addresses[1 - own].get().unwrap())?;
            offer(&mut end, peer, if own == 0 { &sizes } else { &[] })
        });
        prop_assert_eq!(&ends[0].0, &too_large);
        prop_assert!(ends[1].1 == expected);
    }

    #[test]
    fn discovery_lists_just_the_devices_that_meet_the_hints(
        devices in vec((1..1000u32, 1..8u32, 0..200u32), 1..4),
        (depth, inject) in (0..1000u32, 0..200u32),
    ) {
        let host = devices.iter().enumerate().fold(HostConfig::new("a"), |host, (at, (wr, sge, inline))| {
            let device = DeviceConfig::new(at.to_string()).max_inline(*inline);
            host.device(device.limits(|limits| (limits.max_qp_wr, limits.max_sge) = (*wr, *sge)))
        });
        let sim = Sim::builder().host(host).build().unwrap();
        let hints = Hints::default().send_depth(depth).inject_size(inject);
        let found = discover(&sim.context("a").unwrap(), &hints).unwrap();
        for (at, (wr, sge, inline)) in devices.into_iter().enumerate() {
            let entries = found.entries.iter().filter(|entry| entry.device == at.to_string());
            let granted: Vec<_> = entries
                .map(|entry| (entry.queues.max_send_wr, entry.queues.max_send_sge, entry.queues.max_inline_data))
                .collect();
            let expected = (wr.min(depth.max(384)), sge.min(4), inline.min(inject.max(64)));
            let kinds = if wr >= depth && inline >= inject { 2 } else { 0 };
            prop_assert_eq!(granted, vec![expected; kinds]);
            let excluded = found.excluded.iter().filter(|out| out.device == at.to_string() && out.hint.is_some());
            prop_assert_eq!(excluded.count(), 2 - kinds);
        }
        prop_assert_eq!(sim.stats().live_objects, 0);
    }

    #[test]
    fn discovery_accounts_for_its_port_under_faults_and_finds_it_once_they_end(weather in weather(1..20_000)) {
        weather.run(2, |own, context| {
            let hints = Hints::default().destination(Some([127, 1, 0, 2 - own as u8].into()));
            for _ in 0..5 {
                let found = discover(context, &hints)?;
                assert!(matches!((found.entries.len(), found.excluded.len()), (2, 0) | (0, 1)), "{found:?}");
                context.sleep(ms(1) / 2)?;
            }
            context.sleep(ms(100))?;
            assert_eq!(discover(context, &hints)?.entries.len(), 2);
            Ok(())
        });
    }
}
