//! RDMA programs of our own, on the `ibverbs` backend. The test binary runs itself to be one.

use std::fs::{self, OpenOptions};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::fs::FileExt;
use std::{env, process};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use verbsim_transports::Transport;
use verbsim_transports::rc::{Config, Endpoint, Event};
use verbsim_verbs::{Waitable, ibverbs};

use crate::fixture::{LINK_LAYERS, Sandbox};

const ROLE: &str = "GUEST_ROLE";
const MESSAGES: u8 = 20;
const PORTS: [u16; 3] = [7001, 7002, 7003];

/// A sandbox with the guest in it.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.install(env::current_exe().unwrap(), "guest");
    sandbox
}

/// The command that plays a role. Servers belong on the first host.
pub fn command(role: &str) -> String {
    let entry = "guest::a_multi_threaded_tokio_program_runs";
    format!("{ROLE}={role} guest --exact {entry} --nocapture --quiet")
}

#[test]
fn a_multi_threaded_tokio_program_runs() {
    if let Ok(role) = env::var(ROLE) {
        return play(&role);
    }
    let (sandbox, server, client) = (sandbox(), command("tokio_server"), command("tokio_client"));
    for layer in LINK_LAYERS {
        let output = sandbox.exec(&["--link-layer", layer, &server, &client]).exits(0);
        assert_eq!(output.stderr.matches("[host2] echoed 20\n").count(), PORTS.len(), "{output:?}");
    }
}

fn play(role: &str) {
    match role {
        "server" => Echo::server(PORTS[0], || {}).block(),
        "aborting_server" => Echo::server(PORTS[0], || process::abort()).block(),
        "killed_server" => Echo::server(PORTS[0], get_killed).block(),
        "scribbling_server" => Echo::server(PORTS[0], scribble).block(),
        "client" => Echo::client(PORTS[0]).block(),
        "tokio_server" => on_tokio(|port| Echo::server(port, || {})),
        "tokio_client" => on_tokio(Echo::client),
        "wildcard" => bind_wildcards(),
        _ => panic!("there is no role {role}"),
    }
}

/// One end of a connection whose server sends each message back.
struct Echo {
    endpoint: Endpoint,
    /// What a server does after each message of the second half.
    mishap: Option<fn()>,
    count: u8,
}

impl Echo {
    fn new(mishap: Option<fn()>) -> Self {
        let context = ibverbs::Options::new().open().unwrap();
        Self { endpoint: Endpoint::new(&context, &Config::default()).unwrap(), mishap, count: 0 }
    }

    fn server(port: u16, mishap: fn()) -> Self {
        let mut server = Self::new(Some(mishap));
        server.endpoint.listen(SocketAddr::from(([127, 1, 0, 1], port))).unwrap();
        server
    }

    fn client(port: u16) -> Self {
        let mut client = Self::new(None);
        client.endpoint.connect(SocketAddr::from(([127, 1, 0, 1], port))).unwrap();
        client
    }

    /// Gives whether there is more to come.
    fn handle(&mut self, event: Event) -> bool {
        match (event, self.mishap) {
            (Event::Request { conn, .. }, _) => self.endpoint.accept(conn).unwrap(),
            (Event::Connected { conn, .. }, None) => self.endpoint.send(conn, &[0; 200]).unwrap(),
            (Event::Message { conn, message, .. }, mishap) => {
                assert_eq!(message[..], [self.count; 200]);
                self.count += 1;
                match mishap {
                    Some(_) => self.endpoint.send(conn, &message).unwrap(),
                    None if self.count == MESSAGES => self.endpoint.disconnect(conn).unwrap(),
                    None => self.endpoint.send(conn, &[self.count; 200]).unwrap(),
                }
                mishap.into_iter().filter(|_| self.count >= MESSAGES / 2).for_each(|it| it());
            }
            (Event::Closed { reason, .. }, _) => {
                println!("echoed {}", self.count);
                reason.unwrap_or_else(|why| panic!("the connection ended: {why:?}"));
                return false;
            }
            _ => {}
        }
        true
    }

    fn block(mut self) {
        let mut more = true;
        while more {
            let event = self.endpoint.wait().unwrap();
            more = self.handle(event);
        }
    }

    #[allow(unsafe_code)]
    async fn run(mut self) {
        let fd = self.endpoint.fd().unwrap();
        // SAFETY: the endpoint keeps its descriptor open, and outlives this local.
        let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }.unwrap();
        loop {
            while let Some(event) = self.endpoint.poll().unwrap() {
                if !self.handle(event) {
                    return;
                }
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
            fd.readable().await.unwrap().clear_ready();
        }
    }
}

fn on_tokio(end: fn(u16) -> Echo) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_all().build();
    runtime.unwrap().block_on(async {
        for task in PORTS.map(end).map(|echo| tokio::spawn(echo.run())) {
            task.await.unwrap();
        }
    });
}

fn get_killed() {
    process::Command::new("sh").args(["-c", "kill -KILL $PPID"]).status().unwrap();
}

/// Fills every shared mapping with rubbish, as a wild pointer might.
fn scribble() {
    let memory = OpenOptions::new().write(true).open("/proc/self/mem").unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let shared: Vec<_> = maps.lines().filter_map(|line| line.split_once(" rw-s ")).collect();
    println!("scribbling over {} mappings", shared.len());
    for (range, _) in shared {
        let (start, end) = range.split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let rubbish: Vec<u8> = (start..end).map(|at| (at * 167 + 13) as u8).collect();
        memory.write_all_at(&rubbish, start).unwrap();
    }
}

/// Prints, as the kernel has it, the local address of each Internet socket of this process.
fn bind_wildcards() {
    let _tcp = ["0.0.0.0:18600", "0.0.0.0:0"].map(|address| TcpListener::bind(address).unwrap());
    let _udp = UdpSocket::bind("0.0.0.0:18600").unwrap();
    let _six = (TcpListener::bind("[::]:18601"), UdpSocket::bind("[::]:18601"));
    let fds = fs::read_dir("/proc/self/fd").unwrap();
    let ours: Vec<_> = fds.filter_map(|fd| fs::read_link(fd.ok()?.path()).ok()).collect();
    for table in ["tcp", "udp", "tcp6", "udp6"] {
        for row in fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default().lines() {
            let columns: Vec<_> = row.split_whitespace().collect();
            if ours.contains(&format!("socket:[{}]", columns[9]).into()) {
                println!("bound {}", columns[1]);
            }
        }
    }
}
