//! Requests about polling, channels' descriptors and the run itself.

use std::net::IpAddr;
use std::time::Duration;

use verbsim_dropin::protocol::system::*;
use verbsim_sim::guest::{Interface, Span};
use verbsim_verbs::{Errno, Error, Result};

use crate::os;
use crate::serve::{handlers, wait_source};
use crate::thread::Thread;

handlers! { |(thread @ Thread { run, process, .. }): &Thread|
    Flush {} => Ok(()),
    Yield {} => Ok(thread.yield_for(Duration::ZERO)),
    Idle { what } => Ok(thread.park(what)),
    Watch { source, fd } => {
        process.guest.backlog(wait_source(source), None)?;
        let pipe = os::open_pipe_of(thread.tid(), fd).map_err(|error| {
            let errno = error.raw_os_error().map_or(Errno::EINVAL, Errno);
            Error::new(errno, format!("cannot open the program's pipe: {error}"))
        })?;
        Ok(process.channels.watch(source, pipe))
    },
    Unwatch { source } => Ok(process.channels.forget(source)),
    PutBack { source } => Ok(process.channels.put_back(source)),
    Unsupported { call } => Ok(run.report.name_unsupported(call)),
    Refused { call, errno, why } => {
        Ok(process.guest.note_refusal(call.to_owned(), &Error::new(Errno(errno), why)))
    },
    Freed { addr, len, is_realloc } => {
        Ok(process.guest.note_freed(Span { addr, len }, if is_realloc { "realloc" } else { "free" }))
    },
    Locate { path } => {
        let place = run.hosts.locate(&process.host, path.as_ref(), true);
        let place = place.map_err(|error| Error::new(Errno::EIO, error.to_string()))?;
        Ok(place.and_then(|it| it.real.to_str().map(Into::into)))
    },
    MoveToHost { host } => {
        let interfaces = run.machine.interfaces();
        let Some(host) = find_host(host, &process.host, &interfaces) else {
            let mut hosts: Vec<_> = interfaces.iter().map(|it| &*it.host).collect();
            hosts.dedup();
            return Ok(Some(format!("there is no host \"{host}\"; the run has {}", hosts.join(", "))));
        };
        if run.machine.life_of(host).is_none() {
            return Ok(Some(format!("{host} has crashed")));
        }
        process.group.move_to(host);
        Ok(None)
    },
    InjectFault { text } => {
        let inject = |fault| run.machine.inject(fault).map_err(|it| it.to_string());
        let injected = (run.options.parse_fault)(text).and_then(inject);
        run.machine.catch_up();
        Ok(injected.err())
    },
}

/// The host that has this name or address. `own` is the one that `localhost` means.
fn find_host<'a>(wanted: &str, own: &'a str, interfaces: &'a [Interface]) -> Option<&'a str> {
    let ip = wanted.parse().ok().map(|ip: IpAddr| ip.to_canonical());
    let named = interfaces.iter().find(|it| it.known_as == wanted);
    let found = named.or_else(|| interfaces.iter().find(|it| Some(it.ip) == ip));
    let is_own = ["localhost", "127.0.0.1", "::1"].contains(&wanted);
    found.map(|it| &*it.host).or(is_own.then_some(own))
}
