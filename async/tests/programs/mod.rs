//! Async programs that run unchanged on both backends. Each takes the runtimes of two hosts.

use std::time::Duration;

use verbsim_async::rc::{Config, Endpoint};
use verbsim_async::{Completions, Runtime, TcpListener, TcpStream};
use verbsim_transports::Error;
use verbsim_verbs::*;

pub type Outcome<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const MS: Duration = Duration::from_millis(1);
const PORT: u16 = 7471;
const MESSAGES: u8 = 20;

/// Swaps addresses over TCP, and receives with a timeout that keeps dropping the future.
pub async fn receive_by_hand(rt: Runtime) -> Outcome {
    let (pd, cq) = (rt.alloc_pd()?, Completions::new(&rt, 256)?);
    let qp = pd.create_qp(QpInit::new(QpType::Rc, &cq))?;
    let region = pd.register_region(vec![0; MESSAGES.into()], Access::empty())?;
    let mut stream = TcpListener::bind(&rt, (rt.ip()?, PORT))?.accept().await?;
    let mut peer = [0; QpAddress::LEN];
    while rt.timeout(MS, stream.read_exact(&mut peer)).await.is_err() {}
    qp.connect(&QpAddress::from_bytes(&peer)?)?;
    for at in 0..region.len() {
        qp.post_recv(region.slice(at..at + 1), at as u64)?;
    }
    stream.write_all(&qp.address()?.to_bytes()).await?;
    let mut tags = Vec::new();
    while tags.len() < region.len() {
        if let Ok(completion) = rt.timeout(MS, cq.next()).await {
            tags.push(completion?.ok()?.tag as u8);
        }
    }
    assert_eq!(tags, Vec::from_iter(0..MESSAGES));
    assert_eq!(region.deregister()?.into_inner::<Vec<u8>>().unwrap(), tags);
    assert_eq!(stream.read(&mut [0]).await?, 0);
    Ok(())
}

pub async fn send_by_hand(rt: Runtime, server: std::net::IpAddr) -> Outcome {
    let (pd, cq) = (rt.alloc_pd()?, Completions::new(&rt, 256)?);
    let qp = pd.create_qp(QpInit::new(QpType::Rc, &cq))?;
    let mut stream = loop {
        match TcpStream::connect(&rt, (server, PORT)).await {
            Err(error) if error.errno() == Errno::ECONNREFUSED => rt.sleep(MS).await,
            result => break result?,
        }
    };
    for part in qp.address()?.to_bytes().chunks(12) {
        stream.write_all(part).await?;
        rt.sleep(3 * MS).await;
    }
    let mut peer = [0; QpAddress::LEN];
    stream.read_exact(&mut peer).await?;
    qp.connect(&QpAddress::from_bytes(&peer)?)?;
    for number in 0..MESSAGES {
        qp.post_send(SendRequest::send(pd.register(vec![number])?))?;
        let buffer = cq.next().await?.ok()?.buffers.pop().unwrap();
        assert_eq!(buffer.into_inner::<Vec<u8>>().unwrap(), [number]);
        rt.sleep(MS * u32::from(number % 3)).await;
    }
    Ok(stream.shutdown().await?)
}

fn config() -> Config {
    Config::default().send_depth(2).recv_depth(3).ack_timeout(Some(AckTimeout(14)))
}

/// Opens a region to its first client and echoes it.
pub async fn serve(rt: Runtime) -> Outcome {
    let endpoint = Endpoint::new(&rt, &config())?;
    let region = endpoint.pd().alloc_region(64, Access::REMOTE)?;
    endpoint.listen((rt.ip()?, PORT))?;
    let conn = endpoint.accept().await?;
    conn.send(&region.remote().to_bytes()).await?;
    while let Some(message) = conn.recv().await? {
        conn.send(&message).await?;
    }
    assert_eq!((region.load(0), &region.to_vec()[8..13]), (7, &b"hello"[..]));
    Ok(())
}

pub async fn call(rt: Runtime, server: std::net::IpAddr) -> Outcome {
    let endpoint = Endpoint::new(&rt, &config())?;
    let conn = std::sync::Arc::new(loop {
        match endpoint.connect((server, PORT)).await {
            Err(Error::Rejected { .. }) => rt.sleep(MS).await,
            result => break result?,
        }
    });
    let table = RemoteAddr::from_bytes(&conn.recv().await?.unwrap())?;

    // More tasks than the send queue has room for.
    let add = |conn: std::sync::Arc<verbsim_async::rc::Connection>| {
        rt.spawn(async move { conn.fetch_add(table, 1).await })
    };
    let mut olds = Vec::new();
    for task in [(); 5].map(|()| add(conn.clone())) {
        olds.push(task.await?);
    }
    olds.sort();
    assert_eq!(olds, [0, 1, 2, 3, 4]);
    assert_eq!(
        (conn.compare_swap(table, 4, 9).await?, conn.compare_swap(table, 5, 7).await?),
        (5, 5)
    );
    assert!(matches!(conn.fetch_add(table.offset(1), 1).await, Err(Error::Invalid(_))));

    // An operation whose future is dropped still happens, and its result goes to no other.
    let write = conn.write(endpoint.pd().buffer_from(b"hello")?, table.offset(8));
    let _ = rt.timeout(Duration::ZERO, write).await;
    assert_eq!(*conn.read(endpoint.pd().alloc_buffer(3)?, table.offset(9)).await?, *b"ell");

    let sender = conn.clone();
    let sending = rt.spawn(async move {
        for number in 0..MESSAGES {
            sender.send(&[number]).await?;
        }
        Ok::<(), Error>(())
    });
    for number in 0..MESSAGES {
        assert_eq!(*conn.recv().await?.unwrap(), [number]);
    }
    sending.await?;
    conn.disconnect().await?;
    assert_eq!(conn.send(b"late").await, Err(Error::Closed));
    Ok(())
}
