//! A test of your own: 100 numbers cross a bad link once and in order, under each of 20 seeds.

use verbsim::{Fault, QpInit, QpType, SendRequest, Sim};

fn numbers_survive_a_bad_link(seed: u64) -> Result<u64, Box<dyn std::error::Error>> {
    let faults = Sim::builder().fault(Fault::loss(0.05)).fault(Fault::duplicate(0.05));
    let sim = faults.seed(seed).build()?;
    let (a, b) = (sim.context("a")?, sim.context("b")?);
    let (a_pd, a_cq) = (a.alloc_pd()?, a.create_cq(16)?);
    let (b_pd, b_cq) = (b.alloc_pd()?, b.create_cq(16)?);
    let sender = a_pd.create_qp(QpInit::new(QpType::Rc, &a_cq))?;
    let receiver = b_pd.create_qp(QpInit::new(QpType::Rc, &b_cq))?;
    sender.connect(&receiver.address()?)?;
    receiver.connect(&sender.address()?)?;

    for number in 0..100_u32 {
        receiver.post_recv(b_pd.alloc_buffer(4)?, 0)?;
        sender.post_send(SendRequest::send(a_pd.buffer_from(&number.to_be_bytes())?))?;
        a_cq.wait()?.ok()?;
        assert_eq!(b_cq.wait()?.ok()?.bytes(), number.to_be_bytes(), "seed {seed}");
    }
    Ok(sim.stats().fabric.retransmits)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let resent: u64 = (1..=20).map(numbers_survive_a_bad_link).sum::<Result<_, _>>()?;
    assert!(resent > 0, "the link lost nothing, so the test showed nothing");
    println!("20 seeds passed, with {resent} packets sent again");
    Ok(())
}

#[test]
fn every_seed_passes() {
    main().unwrap();
}
