//! One function, on the simulator or on a real device, as the command line says.
//!
//! ```text
//! cargo run --features ibverbs --example either_backend -- sim
//! cargo run --features ibverbs --example either_backend -- ibverbs [DEVICE]
//! ```

use std::error::Error;
use std::time::Duration;

use verbsim::{Access, Context, QpInit, QpType, SendRequest, Sim, ibverbs};

/// Connects two queue pairs of one device, and WRITEs a greeting from one to the other.
fn greet(context: &Context) -> Result<(), Box<dyn Error>> {
    const GREETING: &[u8] = b"hello, RDMA";

    let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
    let init = QpInit::new(QpType::Rc, &cq).depth(4, 4);
    let (writer, target) = (pd.create_qp(init)?, pd.create_qp(init)?);
    writer.connect(&target.address()?)?;
    target.connect(&writer.address()?)?;
    let mailbox = pd.alloc_region(GREETING.len(), Access::REMOTE_WRITE)?;
    let request = SendRequest::write(pd.buffer_from(GREETING)?, mailbox.remote());

    let start = context.now();
    writer.post_send(request)?;
    let completion = cq.wait_until(start + Duration::from_secs(10))?;
    let took = context.now() - start;
    completion.ok_or("the WRITE never completed")?.ok()?;

    let arrived = mailbox.to_vec();
    assert_eq!(arrived, GREETING);
    println!("{}: wrote {:?} in {took:?}", context.name(), String::from_utf8(arrived)?);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["sim"] => {
            let mut sim = Sim::builder().build()?;
            sim.host("a", |context| greet(&context));
            Ok(sim.run()?)
        }
        ["ibverbs"] => greet(&ibverbs::Options::new().open()?),
        ["ibverbs", device] => greet(&ibverbs::Options::new().device(device).open()?),
        _ => Err("usage: either_backend [sim | ibverbs [DEVICE]]".into()),
    }
}
