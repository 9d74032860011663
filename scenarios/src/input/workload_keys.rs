//! The keys of a workload.

use std::net::Ipv4Addr;

use verbsim_transports::rendezvous::Completions;

use super::error::Result;
use super::exec::Exec;
use super::node::Node;
use super::object::{Inline, keys, types};
use super::scalars::{Flag, Id, Integer, Reference, Size, Time};
use super::schema;
use super::shape::{List, OneOrList, Placed, keywords, shapes};
use crate::scenario::Connect;
use crate::{Outcome, limits};

types! {
    pub(super) enum Type: "workload type" {
        /// Datagrams to a group. It passes if nothing delivered is corrupted or invented.
        "multicast" => Multicast(Multicast),
        /// Reliable ordered multicast. It passes if all members deliver all messages in one order.
        "ring" => Ring(Ring),
        /// A reliable connection. It passes if each message arrives once, in order and intact.
        "rc" => Rc(Rc),
        /// Small messages by SEND, and large ones by RDMA write. It passes as `rc` does.
        "rendezvous" => Rendezvous(Rendezvous),
        /// An unmodified program. It passes if it exits with `status`.
        "exec" => Exec(Exec),
    }
}

type MessageSize = Size<usize, { limits::MESSAGE_BYTES }>;
type Depth<const LEAST: u64> = Integer<u32, LEAST, { limits::DEPTH }>;

keys! {
    pub(super) struct Workload {
        kind: Inline<Type<'a>>,
        /// Its name in the report: unique, and without dots. By default, its type.
        id: Option<Placed<Id>>,
        /// When it starts.
        at: Placed<Time> = 0,
        /// The id of a workload that must end first or, if that is in the background, start.
        after: Option<Reference>,
        /// The outcome that passes, a list of them, or `any`.
        outcome: OneOrList<Outcomes> = "ok",
    }

    pub(super) struct Traffic {
        /// How many each sender sends.
        messages: Integer<u64, 1, { limits::MESSAGES }> = 100,
        /// Of each message.
        size: MessageSize = 256,
        /// Between one sender's messages.
        interval: Time = 0,
    }

    pub(super) struct Group {
        /// The hosts that join. By default, all.
        members: Option<List<Reference>>,
        /// An IPv4 multicast address that no other workload has. By default, 239.86.0.1 and up.
        group: Option<Placed<GroupAddress>>,
    }

    pub(super) struct Ends {
        /// The host that connects and sends.
        client: Reference,
        /// The host that listens. It may be the client's.
        server: Reference,
        /// On RoCE: the DSCP times 4. Its top three bits are the priority. By default, 0.
        traffic_class: Option<Integer<u8, 0, 255>>,
    }

    pub(super) struct Multicast {
        traffic: Inline<Traffic<'a>>,
        group: Inline<Group<'a>>,
        /// The members that send. By default, all.
        senders: Option<List<Reference>>,
        /// Posted receives. A datagram that finds none is lost.
        recv_depth: Depth<1> = 1024,
    }

    pub(super) struct Ring {
        traffic: Inline<Traffic<'a>>,
        group: Inline<Group<'a>>,
    }

    pub(super) struct Rc {
        traffic: Inline<Traffic<'a>>,
        ends: Inline<Ends<'a>>,
        /// Whether the server sends each message back.
        echo: Flag = false,
        /// The most messages unacknowledged or, with `echo`, unanswered.
        window: Integer<u32, 1, { u32::MAX as u64 }> = 64,
        /// By default 256, or fewer if the queue would pass 64 MiB.
        send_depth: Option<Depth<1>>,
        /// By default 1024, or fewer if the queue would pass 64 MiB.
        recv_depth: Option<Depth<2>>,
        /// The code for 4.096 µs × 2^code, where 0 waits for ever. By default 19, or 17 on RoCE.
        ack_timeout: Option<Integer<u8, 0, 31>>,
        /// How often to resend after a timeout.
        retry_count: Integer<u8, 0, 7> = 7,
        /// How often to resend to a receiver that is not ready. 7 is for ever.
        rnr_retry: Integer<u8, 0, 7> = 6,
        /// With `gid`, on InfiniBand, a first message of up to 80 bytes rides in the request.
        connect: Address = "ip",
        /// Whether to connect again through the hosts' next ports when the connection fails.
        failover: Flag = false,
    }

    pub(super) struct Rendezvous {
        traffic: Inline<Traffic<'a>>,
        ends: Inline<Ends<'a>>,
        /// Larger messages go by RDMA write.
        eager_limit: MessageSize = "32KiB",
        /// Whether to poll for completions, or to wait for their events.
        completions: Mode = "poll",
        /// On RoCE: one more than the routers that a packet may pass.
        hop_limit: Integer<u8, 0, 255> = 64,
    }
}

keywords! {
    Address: Connect = "address", [("ip", Connect::Ip), ("gid", Connect::Gid)];
    Mode: Completions = "mode", [("poll", Completions::Poll), ("events", Completions::Events)];
    Outcomes: &'static [Outcome] = "outcome", outcomes();
}

shapes! {
    GroupAddress: Ipv4Addr = group, schema::text(r"2(2[4-9]|3[0-9])(\.[0-9]{1,3}){3}");
}

fn outcomes() -> Vec<(String, &'static [Outcome])> {
    let each = Outcome::ALL.chunks(1).map(|outcome| (outcome[0].to_string(), outcome));
    each.chain([("any".into(), Outcome::ALL)]).collect()
}

fn group(node: Node<'_>) -> Result<Ipv4Addr> {
    (node.text()?.trim().parse().ok().filter(Ipv4Addr::is_multicast))
        .ok_or_else(|| node.invalid("should be an IPv4 multicast address, such as \"239.1.2.3\""))
}
