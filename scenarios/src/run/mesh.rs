//! The TCP connections between the processes of one run.
//!
//! Each process connects to every other and only writes there, one JSON message a line, so closing
//! never discards what a peer has yet to read.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread::Scope;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::workload::Update;

const LONGEST_LINE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Hello {
        from: usize,
        to: usize,
        scenario: String,
        nonce: u64,
    },
    /// The sender is connected to all, both ways.
    Go,
    #[serde(rename = "Note")]
    Update(usize, Update),
}

#[derive(Default)]
pub(super) struct Mesh {
    /// The sum of a random number from each process.
    pub run: u64,
    pub outgoing: BTreeMap<usize, TcpStream>,
    pub incoming: BTreeMap<usize, BufReader<TcpStream>>,
    /// The incoming streams that threads are reading.
    reading: Vec<TcpStream>,
}

impl Mesh {
    /// Passes each peer's updates to `deliver`, and then `None` when it has gone.
    pub fn listen<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, '_>,
        deliver: impl Fn(usize, Option<(usize, Update)>) + Clone + Send + 'scope,
    ) {
        for (host, mut stream) in std::mem::take(&mut self.incoming) {
            let deliver = deliver.clone();
            let Ok(handle) = stream.get_ref().try_clone() else {
                deliver(host, None);
                continue;
            };
            self.reading.push(handle);
            scope.spawn(move || {
                while let Ok(Message::Update(workload, update)) = receive(&mut stream, None) {
                    deliver(host, Some((workload, update)));
                }
                deliver(host, None);
            });
        }
    }

    pub fn broadcast(&mut self, message: &Message) {
        // A peer that has gone shows as the end of its own stream.
        self.outgoing.retain(|_, stream| send(stream, message).is_ok());
    }

    /// Ends the threads of [`listen`](Self::listen).
    pub fn close(self) {
        for stream in self.reading {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

pub(super) fn send(stream: &mut TcpStream, message: &Message) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

pub(super) fn receive(
    stream: &mut BufReader<TcpStream>,
    timeout: Option<Duration>,
) -> io::Result<Message> {
    stream.get_ref().set_nonblocking(false)?;
    stream.get_ref().set_read_timeout(timeout)?;
    let mut line = Vec::new();
    stream.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
