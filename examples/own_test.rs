//! A test of your own: 100 numbers cross a bad link once and in order, under each of 20 seeds.
//!
//! If a seed fails, the test prints it with the fewest faults that it needs, and `VERBSIM_SEED=N`
//! runs that seed alone.

use verbsim::{Fault, QpInit, QpType, Search, SendRequest, SimBuilder};

/// Gives how many packets were sent again.
fn numbers_survive(fabric: SimBuilder) -> Result<u64, Box<dyn std::error::Error>> {
    let sim = fabric.build()?;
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
        assert_eq!(b_cq.wait()?.ok()?.bytes(), number.to_be_bytes());
    }
    Ok(sim.stats().fabric.retransmits)
}

fn main() {
    let mut resent = 0;
    Search::seeds(1..=20)
        .fault(Fault::loss(0.05))
        .fault(Fault::duplicate(0.05))
        .fault(Fault::timing())
        .run(|fabric| numbers_survive(fabric).map(|packets| resent += packets));
    assert!(resent > 0, "the link lost nothing, so the test showed nothing");
    println!("every seed passed, with {resent} packets sent again");
}

#[test]
fn every_seed_passes() {
    main();
}
