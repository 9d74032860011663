//! The `ioctl`s that describe a host's network interfaces. Any socket takes them.

use std::net::Ipv4Addr;

use crate::ip::Link;
use crate::syscall::prelude::*;

fn sockaddr(ip: Ipv4Addr) -> Vec<u8> {
    [&(AF_INET as u16).to_ne_bytes()[..], &[0; 2], &ip.octets(), &[0; 8]].concat()
}

fn padded(bytes: &[u8], len: usize) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(len).collect()
}

pub(super) fn ioctl(thread: &Thread, [fd, request, at, ..]: Args) -> Outcome {
    if !thread.descriptor(fd).is_ok_and(|it| it.file_type().is_socket()) {
        return RESUME;
    }
    let (memory, request) = (thread.memory(), u64::from(request as u32));
    let links = Link::all(&thread.run.machine, &thread.process.host);
    if request == SIOCGIFCONF {
        return list(thread, &links, at);
    }
    let (name, value_at) = (memory.read::<[u8; IFNAMSIZ]>(at)?, at.wrapping_add(IFNAMSIZ as u64));
    if request == SIOCGIFNAME {
        let index: u32 = memory.read(value_at)?;
        let link = links.iter().find(|link| link.index == index).ok_or(Abort::Errno(ENODEV))?;
        memory.write_bytes(at, &padded(link.name.as_bytes(), IFNAMSIZ))?;
        return DONE;
    }
    let name = name[..IFNAMSIZ - 1].split(|byte| *byte == 0).next();
    let link = links.iter().find(|link| Some(link.name.as_bytes()) == name);
    let link = link.ok_or(Abort::Errno(ENODEV))?;
    let (kind, hardware, mtu) = link.hardware();
    let value = match request {
        SIOCGIFFLAGS => (link.flags() as u16).to_ne_bytes().into(),
        SIOCGIFINDEX => link.index.to_ne_bytes().into(),
        SIOCGIFMTU => mtu.to_ne_bytes().into(),
        SIOCGIFTXQLEN => Link::QUEUE_LEN.to_ne_bytes().into(),
        SIOCGIFMETRIC => vec![0; size_of::<c_int>()],
        SIOCGIFMAP => vec![0; size_of::<ifreq>() - IFNAMSIZ],
        SIOCGIFADDR | SIOCGIFDSTADDR => sockaddr(link.ip),
        SIOCGIFNETMASK => sockaddr(link.netmask()),
        SIOCGIFBRDADDR => sockaddr(link.broadcast().unwrap_or(Ipv4Addr::UNSPECIFIED)),
        SIOCGIFHWADDR => padded(&[&kind.to_ne_bytes()[..], &hardware].concat(), 16),
        // The real machine may have an interface of the same name, whose driver must not answer.
        _ => return Err(Abort::Errno(EOPNOTSUPP)),
    };
    memory.write_bytes(value_at, &value)?;
    DONE
}

/// Fills an `ifconf`. With no buffer, that only gives the room needed.
fn list(thread: &Thread, links: &[Link], at: u64) -> Outcome {
    let memory = thread.memory();
    let [room, buffer]: [u64; 2] = memory.read(at)?;
    let room = (room as c_int).max(0) as usize;
    let fitting = if buffer == 0 { links.len() } else { room / size_of::<ifreq>() };
    let entry = |link: &Link| {
        let name = padded(link.name.as_bytes(), IFNAMSIZ);
        padded(&[name, sockaddr(link.ip)].concat(), size_of::<ifreq>())
    };
    let entries: Vec<u8> = links.iter().take(fitting).flat_map(entry).collect();
    if buffer != 0 {
        memory.write_bytes(buffer, &entries)?;
    }
    memory.write(at, &(entries.len() as c_int))?;
    DONE
}
