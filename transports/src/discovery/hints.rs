//! What an application asks for, and whether a port or an entry gives it.

use std::fmt::Display;
use std::net::IpAddr;

use super::names::named;
use super::probe::Port;
use super::{Capability, EndpointKind, Entry, Objection, Order};

config! {
    /// What an application needs. By default, anything will do.
    ///
    /// ```
    /// # use verbsim_transports::{discovery::*, Result, Transport};
    /// # use verbsim_verbs::{AckTimeout, Context};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let hints = Hints::default().capabilities(vec![Capability::Write]).inject_size(64);
    /// let suitable = discover(ctx, &hints)?.entries;
    /// # Ok(()) }
    /// ```
    pub struct Hints {
        /// The device's name.
        device: Option<String> = None,
        /// The port's number.
        port: Option<u8> = None,
        /// The name of the port's network interface.
        interface: Option<String> = None,
        /// The port's IP address. A wildcard asks only that it has one.
        source: Option<IpAddr> = None,
        /// An address that the connection manager must be able to resolve from the port.
        destination: Option<IpAddr> = None,
        /// The kind of endpoint.
        kind: Option<EndpointKind> = None,
        /// All that it must be able to do.
        capabilities: Vec<Capability> = Vec::new(),
        /// All that it must keep in order.
        order: Vec<Order> = Vec::new(),
        /// The largest message, in bytes.
        message_size: usize = 0,
        /// The depth of the send queue.
        send_depth: u32 = 0,
        /// The depth of the receive queue.
        recv_depth: u32 = 0,
        /// The largest inline send, in bytes.
        inject_size: u32 = 0,
    }
}

named! {
    /// One of the [`Hints`].
    pub enum Hint {
        /// `device` or `port`.
        Device = "device",
        /// `interface`.
        Interface = "interface",
        /// `source`.
        Source = "source",
        /// `destination`.
        Destination = "destination",
        /// `kind`.
        Kind = "kind",
        /// `capabilities`.
        Capabilities = "capabilities",
        /// `order`.
        Order = "order",
        /// `message_size`.
        MessageSize = "message-size",
        /// `send_depth`.
        SendDepth = "send-depth",
        /// `recv_depth`.
        RecvDepth = "recv-depth",
        /// `inject_size`.
        InjectSize = "inject-size",
    }
}

type Verdict = Result<(), Objection>;

impl Hint {
    fn objects(self, reason: String) -> Verdict {
        Err(Objection { hint: Some(self), reason })
    }

    fn is<T: PartialEq + Display>(self, wanted: Option<T>, offered: Option<T>) -> Verdict {
        match (wanted, offered) {
            (Some(wanted), None) => self.objects(format!("{wanted} is wanted, and it has none")),
            (Some(wanted), Some(offered)) if wanted != offered => {
                self.objects(format!("{wanted} is wanted, not {offered}"))
            }
            _ => Ok(()),
        }
    }

    fn includes<T: PartialEq + Display>(self, wanted: &[T], offered: &[T]) -> Verdict {
        let lacking: Vec<_> =
            wanted.iter().filter(|one| !offered.contains(one)).map(T::to_string).collect();
        if lacking.is_empty() {
            Ok(())
        } else {
            self.objects(format!("it lacks {}", lacking.join(", ")))
        }
    }

    fn at_least<T: PartialOrd + Display>(self, wanted: T, offered: T) -> Verdict {
        if offered >= wanted {
            return Ok(());
        }
        self.objects(format!("{wanted} is wanted, and it offers {offered}"))
    }
}

impl Hints {
    pub(super) fn check_device(&self, name: &str) -> Verdict {
        Hint::Device.is(self.device.as_deref(), Some(name))
    }

    pub(super) fn check_port_number(&self, number: u8) -> Verdict {
        let name = |number| format!("port {number}");
        Hint::Device.is(self.port.map(name), Some(name(number)))
    }

    pub(super) fn check_port(&self, port: &Port) -> Verdict {
        Hint::Interface.is(self.interface.as_ref(), port.interface.as_ref())?;
        let wildcard_met = |source: &IpAddr| source.is_unspecified() && port.ip.is_some();
        Hint::Source.is(self.source.filter(|source| !wildcard_met(source)), port.ip)?;
        let Some(destination) = self.destination else { return Ok(()) };
        port.reach(destination).or_else(|error| {
            Hint::Destination.objects(format!("it cannot reach {destination}: {error}"))
        })
    }

    pub(super) fn check_kind(&self, kind: EndpointKind) -> Verdict {
        Hint::Kind.is(self.kind, Some(kind))
    }

    pub(super) fn check_entry(&self, entry: &Entry) -> Verdict {
        Hint::Capabilities.includes(&self.capabilities, &entry.capabilities)?;
        Hint::Order.includes(&self.order, &entry.order)?;
        Hint::MessageSize.at_least(self.message_size, entry.max_message)?;
        Hint::SendDepth.at_least(self.send_depth, entry.queues.max_send_wr)?;
        Hint::RecvDepth.at_least(self.recv_depth, entry.queues.max_recv_wr)?;
        Hint::InjectSize.at_least(self.inject_size, entry.queues.max_inline_data)
    }
}
