//! A host's network interfaces: the loopback, and one for each port.

use std::ffi::{CStr, c_char, c_int, c_ulong};
use std::net::{Ipv4Addr, SocketAddr};
use std::ptr;

use verbsim_abi as c;

use super::heap::{calloc, strdup};
use super::names::copy_text;
use super::{SockAddr, ask};
use crate::protocol::net::OwnHost;
use crate::sys::{self, Errno};

const NAME_SIZE: usize = 16;

struct Interface {
    index: u32,
    name: String,
    ip: Ipv4Addr,
}

/// `None` outside a run.
fn interfaces() -> Option<Vec<Interface>> {
    let ports = ask(&OwnHost {}).ok()?.interfaces;
    let all = [("lo".into(), Ipv4Addr::LOCALHOST)].into_iter().chain(ports);
    Some(all.zip(1..).map(|((name, ip), index)| Interface { index, name, ip }).collect())
}

fn sockaddr(ip: Ipv4Addr) -> c::sockaddr {
    SockAddr::from(SocketAddr::from((ip, 0))).view()
}

impl Interface {
    fn is_loopback(&self) -> bool {
        self.ip == Ipv4Addr::LOCALHOST
    }

    /// The ports are not loopbacks, whatever their addresses: libfabric would pass them over.
    fn flags(&self) -> u32 {
        let kind =
            if self.is_loopback() { c::IFF_LOOPBACK } else { c::IFF_BROADCAST | c::IFF_MULTICAST };
        c::IFF_UP | c::IFF_RUNNING | kind
    }

    /// The nth ports of all hosts form one network, 127.n.0.0/16.
    const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 0, 0);

    fn broadcast(&self) -> Ipv4Addr {
        self.ip | !Self::NETMASK
    }

    /// Its link's type, and the MTU of IP on that.
    fn link(&self) -> (u16, c_int) {
        match self.name.trim_end_matches(char::is_numeric) {
            "lo" => (c::ARPHRD_LOOPBACK, 65_536),
            "ib" => (c::ARPHRD_INFINIBAND, 2044),
            _ => (c::ARPHRD_ETHER, 1500),
        }
    }

    /// What an `ioctl` leaves after the name in its `ifreq`.
    fn answer(&self, request: c_ulong) -> SockAddr {
        match request {
            c::SIOCGIFFLAGS => SockAddr::of(self.flags() as u16),
            c::SIOCGIFINDEX => SockAddr::of(self.index),
            c::SIOCGIFMTU => SockAddr::of(self.link().1),
            c::SIOCGIFNETMASK => SockAddr::of(sockaddr(Self::NETMASK)),
            c::SIOCGIFBRDADDR => SockAddr::of(sockaddr(self.broadcast())),
            c::SIOCGIFHWADDR => {
                let mut addr = c::sockaddr { sa_family: self.link().0, ..Default::default() };
                let [_, low @ ..] = self.ip.octets().map(|byte| byte as c_char);
                if !self.is_loopback() {
                    addr.sa_data[0] = 2;
                    addr.sa_data[3..6].copy_from_slice(&low);
                }
                SockAddr::of(addr)
            }
            _ => SockAddr::of(sockaddr(self.ip)),
        }
    }
}

/// An element of the list, with all that it points to.
#[repr(C)]
struct Listed {
    entry: c::ifaddrs,
    addresses: [c::sockaddr; 3],
    name: [c_char; NAME_SIZE],
}

/// The list is one allocation, as glibc's is, so glibc's `freeifaddrs` frees it.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn getifaddrs(list: *mut *mut c::ifaddrs) -> c_int {
    // SAFETY: the program vouches for its argument, and the allocation holds every element.
    unsafe {
        let Some(interfaces) = interfaces() else {
            return real!(getifaddrs: fn(*mut *mut c::ifaddrs) -> c_int)(list);
        };
        let all = calloc(interfaces.len(), size_of::<Listed>()).cast::<Listed>();
        if all.is_null() {
            return sys::fail(sys::ENOMEM);
        }
        let mut link = list;
        for (index, interface) in interfaces.iter().enumerate() {
            let Listed { entry, addresses, name } = &mut *all.add(index);
            *addresses = [interface.ip, Interface::NETMASK, interface.broadcast()].map(sockaddr);
            copy_text(&interface.name, name.as_mut_ptr(), NAME_SIZE - 1);
            (entry.ifa_name, entry.ifa_flags) = (name.as_mut_ptr(), interface.flags());
            [entry.ifa_addr, entry.ifa_netmask, entry.ifa_broadaddr] =
                addresses.each_mut().map(ptr::from_mut);
            *link = entry;
            link = &raw mut entry.ifa_next;
        }
    }
    0
}

/// The list and each name are allocations, as glibc's `if_freenameindex` expects.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn if_nameindex() -> *mut c::if_nameindex {
    // SAFETY: the allocation holds every element, and the zeros that end the list.
    unsafe {
        let Some(interfaces) = interfaces() else {
            return real!(if_nameindex: fn() -> *mut c::if_nameindex)();
        };
        let all: *mut c::if_nameindex =
            calloc(interfaces.len() + 1, size_of::<c::if_nameindex>()).cast();
        for (place, interface) in interfaces.iter().enumerate().filter(|_| !all.is_null()) {
            let if_name = strdup(format!("{}\0", interface.name).as_ptr().cast());
            all.add(place).write(c::if_nameindex { if_index: interface.index, if_name });
        }
        all
    }
}

fn named(interfaces: Vec<Interface>, name: &[u8]) -> Result<Interface, Errno> {
    interfaces.into_iter().find(|interface| interface.name.as_bytes() == name).ok_or(sys::ENODEV)
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn if_nametoindex(name: *const c_char) -> u32 {
    // SAFETY: the program vouches for its argument.
    unsafe {
        let Some(interfaces) = interfaces() else {
            return real!(if_nametoindex: fn(*const c_char) -> u32)(name);
        };
        let found = named(interfaces, CStr::from_ptr(name).to_bytes());
        found.map_err(sys::set_errno).map_or(0, |interface| interface.index)
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn if_indextoname(index: u32, name: *mut c_char) -> *mut c_char {
    // SAFETY: the program vouches for room for any name.
    unsafe {
        let Some(interfaces) = interfaces() else {
            return real!(if_indextoname: fn(u32, *mut c_char) -> *mut c_char)(index, name);
        };
        let Some(interface) = interfaces.iter().find(|interface| interface.index == index) else {
            sys::set_errno(sys::ENXIO);
            return ptr::null_mut();
        };
        copy_text(&interface.name, name, NAME_SIZE);
        name
    }
}

/// The C function is variadic, with at most one more argument, which comes in the same register.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c::ifreq) -> c_int {
    use c::{
        SIOCGIFADDR, SIOCGIFBRDADDR, SIOCGIFFLAGS, SIOCGIFHWADDR, SIOCGIFINDEX, SIOCGIFMTU,
        SIOCGIFNETMASK,
    };
    let is_question = matches!(
        request,
        SIOCGIFADDR
            | SIOCGIFBRDADDR
            | SIOCGIFFLAGS
            | SIOCGIFHWADDR
            | SIOCGIFINDEX
            | SIOCGIFMTU
            | SIOCGIFNETMASK
    );
    // SAFETY: the program vouches for its arguments, and those requests take an `ifreq`.
    unsafe {
        let Some(interfaces) = (is_question && !argument.is_null()).then(interfaces).flatten()
        else {
            return real!(ioctl: fn(c_int, c_ulong, *mut c::ifreq) -> c_int)(fd, request, argument);
        };
        let c::ifreq { ifr_name, ifr_ifru } = &mut *argument;
        let name = ifr_name.split(|byte| *byte == 0).next().unwrap_or_default();
        named(interfaces, name).map_or_else(sys::fail, |interface| {
            let mut room = size_of_val(ifr_ifru) as u32;
            interface.answer(request).write(ifr_ifru.as_mut_ptr().cast(), &mut room);
            0
        })
    }
}
