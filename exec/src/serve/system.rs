//! Requests about polling, channels' descriptors and the run itself.

use std::net::IpAddr;
use std::time::Duration;

use verbsim_dropin::protocol::system::*;
use verbsim_sim::guest::{Interface, Span};
use verbsim_verbs::{Errno, Error, Result};

use super::{Call, Serve};
use crate::channels::wait_source;
use crate::os;

dispatch!(
    Idle,
    Yield,
    Flush,
    Consumed,
    Watch,
    Unwatch,
    Remap,
    Unsupported,
    Locate,
    MoveToHost,
    InjectFault
);

impl Serve for Flush {
    fn serve(self, _: &Call<'_>) -> Result<()> {
        Ok(())
    }
}

impl Serve for Yield {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.thread.yield_for(Duration::ZERO);
        Ok(())
    }
}

impl Serve for Idle {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.thread.park(self.what);
        Ok(())
    }
}

impl Serve for Watch {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.guest().is_ready(wait_source(self.source))?;
        let pipe = os::open_pipe_of(call.thread.tid(), self.fd).map_err(|error| {
            let errno = error.raw_os_error().map_or(Errno::EINVAL, Errno);
            Error::new(errno, format!("cannot open the program's pipe: {error}"))
        })?;
        call.process.channels.borrow_mut().watch(self.source, pipe);
        Ok(())
    }
}

impl Serve for Unwatch {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.process.channels.borrow_mut().forget(self.source);
        Ok(())
    }
}

impl Serve for Consumed {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.process.channels.borrow_mut().consumed(self.source);
        Ok(())
    }
}

impl Serve for Remap {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.process.memory.get().remap(Span { addr: self.addr, len: self.len }, self.is_gone);
        Ok(())
    }
}

impl Serve for Unsupported<'_> {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.run.name_unsupported(self.call);
        Ok(())
    }
}

impl Serve for Locate<'_> {
    fn serve(self, call: &Call<'_>) -> Result<Option<String>> {
        let place =
            call.run.hosts.locate(call.machine(), &call.process.host, self.path.as_ref(), true);
        let place = place.map_err(|error| Error::new(Errno::EIO, error.to_string()))?;
        Ok(place.and_then(|it| it.real.to_str().map(Into::into)))
    }
}

impl Serve for MoveToHost<'_> {
    fn serve(self, call: &Call<'_>) -> Result<Option<String>> {
        let interfaces = call.machine().interfaces();
        let Some(host) = find_host(self.host, &call.process.host, &interfaces) else {
            let mut hosts: Vec<_> = interfaces.iter().map(|it| &*it.host).collect();
            hosts.dedup();
            let (host, hosts) = (self.host, hosts.join(", "));
            return Ok(Some(format!("there is no host \"{host}\"; the run has {hosts}")));
        };
        if call.machine().is_down(host) {
            return Ok(Some(format!("{host} has crashed")));
        }
        call.process.task.next_host.replace(host.into());
        Ok(None)
    }
}

/// The host that has this name or address. `own` is the one that `localhost` means.
fn find_host<'a>(wanted: &str, own: &'a str, interfaces: &'a [Interface]) -> Option<&'a str> {
    let ip = wanted.parse().ok().map(|ip: IpAddr| ip.to_canonical());
    let named = interfaces.iter().find(|it| it.known_as == wanted);
    let found = named.or_else(|| interfaces.iter().find(|it| Some(it.ip) == ip));
    let is_own = ["localhost", "127.0.0.1", "::1"].contains(&wanted);
    found.map(|it| &*it.host).or(is_own.then_some(own))
}

impl Serve for InjectFault<'_> {
    fn serve(self, call: &Call<'_>) -> Result<Option<String>> {
        let fault = (call.run.options.parse_fault)(self.text);
        let injected =
            fault.and_then(|fault| call.machine().inject(fault).map_err(|it| it.to_string()));
        call.machine().catch_up();
        Ok(injected.err())
    }
}
