//! UD and UC may lose a message, and never damage or invent one.

use proptest::prelude::*;
use verbsim_verbs::*;

use crate::fixture::*;

/// Which message each completion is, having checked its bytes.
fn identify(received: &[Completion], sizes: &[usize], header: usize) -> Vec<usize> {
    let identify = |done: &Completion| {
        assert_eq!(done.status(), WcStatus::Success);
        let index = done.wc.imm().unwrap() as usize;
        assert_eq!(done.bytes()[header..], pattern(index, sizes[index]));
        index
    };
    received.iter().map(identify).collect()
}

fn buffers(end: &End, sizes: &[usize]) -> Vec<Buffer> {
    sizes.iter().enumerate().map(|(index, len)| end.buffer(&pattern(index, *len))).collect()
}

fn assert_all_sent(end: &End, count: usize) {
    let statuses: Vec<_> = end.drain(ms(10)).iter().map(Completion::status).collect();
    assert_eq!(statuses, vec![WcStatus::Success; count]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn ud_delivers_exactly_what_the_wire_did(
        weather in weather(0.3), sizes in prop::collection::vec(size(), 1..30),
    ) {
        let sizes: Vec<_> = sizes.iter().map(|len| len % (weather.mtu.bytes() + 1)).collect();
        let tap = Tap::default();
        let (_sim, a, b) = pair(tap.on(weather.builder()), QpType::Ud, weather.options());
        let peer = b.qp.address().unwrap();
        let path = a.pd.create_ah(&a.ctx.path_to(&peer).unwrap()).unwrap();
        b.expect_messages(2 * sizes.len() + 1, GRH_LEN + 4096);
        for (index, buffer) in (0..).zip(buffers(&a, &sizes)) {
            a.post(SendRequest::send_with_imm(buffer, index).to(&path, peer.qpn, QKEY));
        }
        assert_all_sent(&a, sizes.len());

        let mut delivered = identify(&b.drain(ms(10)), &sizes, GRH_LEN);
        delivered.sort_unstable();
        let mut expected = Vec::new();
        for (key, fate) in tap.fates.borrow().iter() {
            use verbsim_sim::Fate;
            if !fate.intersects(Fate::DROPPED | Fate::CORRUPTED) {
                let copies = 1 + usize::from(fate.contains(Fate::DUPLICATED));
                expected.extend(vec![key.message as usize; copies]);
            }
        }
        prop_assert_eq!(delivered, expected);
    }

    #[test]
    fn uc_delivers_a_message_whole_or_not_at_all(
        weather in weather(0.1), sizes in prop::collection::vec(size(), 1..20),
    ) {
        let tap = Tap::default();
        let (_sim, a, b) = pair(tap.on(weather.builder()), QpType::Uc, weather.options());
        b.expect_messages(2 * sizes.len() + 1, 16_384);
        for (index, buffer) in (0..).zip(buffers(&a, &sizes)) {
            a.post(SendRequest::send_with_imm(buffer, index));
        }
        assert_all_sent(&a, sizes.len());

        let delivered = identify(&b.drain(ms(10)), &sizes, 0);
        prop_assert!(tap.of_kind("rc_").is_empty(), "UC has no acknowledgements");
        // With order kept and no duplicates, exactly the messages that lost no packet arrive.
        if weather.rates[1] + weather.rates[2] == 0.0 {
            use verbsim_sim::Fate;
            let fates = tap.fates.borrow();
            let hurt = |index: &usize| {
                let mut own = fates.iter().filter(|(key, _)| key.message == *index as u64);
                own.any(|(_, fate)| fate.intersects(Fate::DROPPED | Fate::CORRUPTED))
            };
            prop_assert_eq!(delivered, (0..sizes.len()).filter(|i| !hurt(i)).collect::<Vec<_>>());
        }
    }
}
