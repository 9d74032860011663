//! What the machine does with no simulator.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::MIB;
use crate::sample::{SIZE, Timed, check, cpu_time, message};

const PIECE: usize = 4096;
const WINDOW: u64 = 64;
const ACK_EVERY: u64 = 32;

/// Copies 1 MiB so many times, a packet's worth at a time.
pub fn memcpy(count: u64) -> Result<Timed> {
    let from: Vec<u8> = (0..MIB).map(|index| (index % 251) as u8).collect();
    let mut to = vec![1; MIB];
    cpu_time(|| {
        for _ in 0..count {
            for (to, from) in to.chunks_mut(PIECE).zip(from.chunks(PIECE)) {
                black_box(to).copy_from_slice(black_box(from));
            }
        }
        ensure!(to == from, "the copy differs");
        Ok(count)
    })
}

/// The stream of small messages between two threads on loopback, in wall time.
pub fn udp(count: u64) -> Result<Timed> {
    let bind = || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0));
    let (sender, receiver) = (bind()?, bind()?);
    for (socket, peer) in [(&sender, &receiver), (&receiver, &sender)] {
        socket.connect(peer.local_addr()?)?;
        socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    }
    let start = Instant::now();
    let receiving = std::thread::spawn(move || -> Result<()> {
        let mut bytes = [0; SIZE];
        for received in 1..=count {
            let len = receiver.recv(&mut bytes)?;
            check(received - 1, &bytes[..len]);
            if received % ACK_EVERY == 0 || received == count {
                receiver.send(&received.to_le_bytes())?;
            }
        }
        Ok(())
    });
    let (mut sent, mut acknowledged, mut ack) = (0, 0, [0; 8]);
    while acknowledged < count {
        while sent < count.min(acknowledged + WINDOW) {
            sender.send(&message(sent))?;
            sent += 1;
        }
        sender.recv(&mut ack)?;
        acknowledged = u64::from_le_bytes(ack);
    }
    receiving.join().expect("the receiver saw every message")?;
    Ok(Timed { done: acknowledged, time: start.elapsed() })
}

/// One thread asks and another answers, over TCP on loopback.
pub fn tcp_replies(count: u64) -> Result<Timed> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut client = TcpStream::connect(listener.local_addr()?)?;
    let (mut server, mut bytes) = (listener.accept()?.0, [0; SIZE]);
    [&client, &server].into_iter().try_for_each(|end| end.set_nodelay(true))?;
    std::thread::spawn(move || {
        while server.read_exact(&mut bytes).and_then(|()| server.write_all(&bytes)).is_ok() {}
    });
    cpu_time(|| {
        for number in 0..count {
            client.write_all(&message(number))?;
            client.read_exact(&mut bytes)?;
            check(number, &bytes);
        }
        Ok(count)
    })
}
