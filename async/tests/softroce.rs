//! The same programs, between the two Soft-RoCE devices of the test guest.

mod programs;

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use programs::Outcome;
use verbsim_async::{Runtime, block_on};
use verbsim_verbs::ibverbs::Options;
use verbsim_verbs::{Context, Errno, TcpListener, TcpStream};

const PATIENCE: Duration = Duration::from_secs(60);

fn device(end: usize) -> Context {
    Options::new().device(format!("rxe{end}")).open().unwrap()
}

/// `server` has the first device, and the second calls it.
async fn both(server: Runtime, client: Runtime) -> Outcome {
    let ip = server.ip()?;
    let tasks = [
        server.spawn(programs::receive_by_hand(server.clone())),
        client.spawn(programs::send_by_hand(client.clone(), ip)),
        server.spawn(programs::serve(server.clone())),
        client.spawn(programs::call(client.clone(), ip)),
    ];
    for task in tasks {
        client.timeout(PATIENCE, task).await??;
    }
    Ok(())
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn on_tokio() -> Outcome {
    let on = |end| Runtime::tokio(&device(end));
    tokio::runtime::Runtime::new()?.block_on(async { both(on(0)?, on(1)?).await })
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn on_two_threads_that_block() -> Outcome {
    let (lend, borrow) = std::sync::mpsc::channel();
    let (_running, done) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || {
        block_on(&device(0), async |rt| -> Outcome {
            lend.send(rt)?;
            Ok(done.await?)
        })
    });
    block_on(&device(1), async |client| both(borrow.recv()?, client).await)
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn linux_refuses_and_resets_as_the_simulator_does() -> Outcome {
    let context = device(0);
    assert_eq!(context.create_timestamped_cq(1).unwrap_err().errno(), Errno::EOPNOTSUPP);
    let listener = TcpListener::bind(&context, (context.ip()?, 0))?;
    let address = listener.local_addr()?;
    assert_eq!(TcpListener::bind(&context, address).unwrap_err().errno(), Errno::EADDRINUSE);
    let (mut client, mut server) = (TcpStream::connect(&context, address)?, listener.accept()?);
    server.write_all(b"xy")?;
    client.read_exact(&mut [0])?;
    drop((client, listener));
    assert_eq!(server.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(TcpStream::connect(&context, address).unwrap_err().errno(), Errno::ECONNREFUSED);
    Ok(())
}
