//! The hosts' own TCP and UDP.

mod iproute2;
mod management;

use std::io::{ErrorKind, Read, Result, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::{env, fs};

use crate::guest;

const ROLE: &str = "NET_ROLE";
/// A port on which a socket outside the run listens.
const OUTSIDER: &str = "NET_OUTSIDER";

fn addr(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind) {
    assert_eq!(result.err().map(|error| error.kind()), Some(kind));
}

#[test]
fn sockets_behave_as_if_each_host_had_a_kernel() {
    let outsider = || env::var(OUTSIDER).unwrap().parse().unwrap();
    match env::var(ROLE).as_deref() {
        Ok("server") => return server(outsider()),
        Ok("client") => return client(outsider()),
        _ => {}
    }
    let outsider = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = outsider.local_addr().unwrap().port();
    let entry = "net::sockets_behave_as_if_each_host_had_a_kernel";
    let [server, client] = ["server", "client"]
        .map(|role| format!("{ROLE}={role} {OUTSIDER}={port} guest --exact {entry} --nocapture"));
    let output = guest::sandbox().exec(&[&server, &client]).exits(0);
    assert_eq!(output.stderr.matches("1 passed").count(), 2, "{output:?}");
    outsider.set_nonblocking(true).unwrap();
    fails(outsider.accept(), ErrorKind::WouldBlock);
}

fn server(outsiders_port: u16) {
    // Neither privilege nor the machine's own use of a port stands in the way.
    let listener = TcpListener::bind("0.0.0.0:80").unwrap();
    drop(TcpListener::bind(("0.0.0.0", outsiders_port)).unwrap());
    let _private = TcpListener::bind("127.0.0.1:81").unwrap();
    let datagrams = UdpSocket::bind("0.0.0.0:80").unwrap();
    assert_eq!(listener.local_addr().unwrap(), addr("0.0.0.0:80"));
    fails(TcpListener::bind("127.1.0.1:80"), ErrorKind::AddrInUse);
    fails(TcpListener::bind("127.1.0.2:82"), ErrorKind::AddrNotAvailable);

    let (mut stream, peer) = listener.accept().unwrap();
    assert_eq!(peer, addr("127.1.0.2:32768"));
    assert_eq!(stream.peer_addr().unwrap(), peer);
    assert_eq!(stream.local_addr().unwrap(), addr("127.1.0.1:80"));
    let (_, sender) = datagrams.recv_from(&mut [0]).unwrap();
    assert_eq!(sender, addr("127.1.0.2:32768"));
    datagrams.send_to(b"!", sender).unwrap();

    drop(listener);
    stream.write_all(b"closed").unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
}

fn client(outsiders_port: u16) {
    assert_eq!(("host1", 80).to_socket_addrs().unwrap().next(), Some(addr("127.1.0.1:80")));
    let mut stream = TcpStream::connect("host1:80").unwrap();
    assert_eq!(stream.local_addr().unwrap(), addr("127.1.0.2:32768"));
    assert_eq!(stream.peer_addr().unwrap(), addr("127.1.0.1:80"));

    // Its own port 80 is another one, and the other host's localhost is out of reach.
    fails(TcpStream::connect("localhost:80"), ErrorKind::ConnectionRefused);
    let own = TcpListener::bind("0.0.0.0:80").unwrap();
    let local = TcpStream::connect("localhost:80").unwrap();
    assert_eq!(own.accept().unwrap().1, local.local_addr().unwrap());
    fails(TcpStream::connect("host1:81"), ErrorKind::ConnectionRefused);
    fails(TcpStream::connect(("localhost", outsiders_port)), ErrorKind::ConnectionRefused);

    let datagrams = UdpSocket::bind("0.0.0.0:0").unwrap();
    datagrams.send_to(b"?", "host1:80").unwrap();
    assert_eq!(datagrams.recv_from(&mut [0]).unwrap().1, addr("127.1.0.1:80"));

    stream.read_exact(&mut [0; 6]).unwrap();
    fails(TcpStream::connect("host1:80"), ErrorKind::ConnectionRefused);

    // The IPv6 wildcard takes IPv4 too, on a machine that has IPv6 and leaves it so.
    if fs::read_to_string("/proc/sys/net/ipv6/bindv6only").is_ok_and(|only| only == "0\n") {
        let both = TcpListener::bind("[::]:83").unwrap();
        for (to, seen) in [("127.1.0.2:83", "[::ffff:127.1.0.2]:83"), ("[::1]:83", "[::1]:83")] {
            let _stream = TcpStream::connect(to).unwrap();
            assert_eq!(both.accept().unwrap().0.local_addr().unwrap(), addr(seen));
        }
    }
}
