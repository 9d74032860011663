//! The C library's types that the two libraries embed, and its view of the network.

declare! {
    records {
        struct sockaddr {
            sa_family: u16,
            sa_data: [c_char; 14],
        }
        struct sockaddr_in {
            sin_family: u16,
            sin_port: u16,
            sin_addr: [u8; 4],
            sin_zero: [u32; 2],
        }
        struct sockaddr_in6 {
            sin6_family: u16,
            sin6_port: u16,
            sin6_flowinfo: u32,
            sin6_addr: [u8; 16],
            sin6_scope_id: u32,
        }
        struct sockaddr_ib {
            sib_family: u16,
            sib_pkey: u16,
            sib_flowinfo: u32,
            sib_addr: [u8; 16],
            sib_sid: u64,
            sib_sid_mask: u64,
            sib_scope_id: u64,
        }
        struct msghdr {
            msg_name: *mut sockaddr,
            msg_namelen: u32,
            msg_iov: *mut c_void,
            msg_iovlen: usize,
            msg_control: *mut c_void,
            msg_controllen: usize,
            msg_flags: c_int,
        }
        struct addrinfo {
            ai_flags: c_int,
            ai_family: c_int,
            ai_socktype: c_int,
            ai_protocol: c_int,
            ai_addrlen: u32,
            ai_addr: *mut sockaddr,
            ai_canonname: *mut c_char,
            ai_next: *mut addrinfo,
        }
        struct hostent {
            h_name: *mut c_char,
            h_aliases: *mut *mut c_char,
            h_addrtype: c_int,
            h_length: c_int,
            h_addr_list: *mut *mut c_char,
        }
        struct utsname {
            sysname: [u8; 65],
            nodename: [u8; 65],
            release: [u8; 65],
            version: [u8; 65],
            machine: [u8; 65],
            __domainname: [u8; 65],
        }
        struct ifaddrs {
            ifa_next: *mut ifaddrs,
            ifa_name: *mut c_char,
            ifa_flags: u32,
            ifa_addr: *mut sockaddr,
            ifa_netmask: *mut sockaddr,
            ifa_broadaddr: *mut sockaddr,
            ifa_data: *mut c_void,
        }
        struct if_nameindex {
            if_index: u32,
            if_name: *mut c_char,
        }
        struct ifreq {
            ifr_name: [u8; 16],
            ifr_ifru: [u64; 3],
        }
    }
    opaque {
        sockaddr_storage = [u64; 16] as "struct sockaddr_storage";
        pthread_mutex_t = [u64; if cfg!(target_arch = "aarch64") { 6 } else { 5 }] as "pthread_mutex_t";
        pthread_cond_t = [u64; 6] as "pthread_cond_t";
    }
    constants {
        AF_INET: u16 = 2;
        AF_INET6: u16 = 10;
        AF_IB: u16 = 27;

        SOCK_STREAM: c_int = 1;
        SOCK_DGRAM: c_int = 2;
        SOCK_SEQPACKET: c_int = 5;
        SOL_SOCKET: c_int = 1;
        SO_TYPE: c_int = 3;
        IPPROTO_TCP: c_int = 6;
        IPPROTO_UDP: c_int = 17;
        IPPROTO_IPV6: c_int = 41;
        TCP_NODELAY: c_int = 1;
        IPV6_V6ONLY: c_int = 26;

        AI_PASSIVE: c_int = 1;
        AI_CANONNAME: c_int = 1 << 1;
        AI_NUMERICHOST: c_int = 1 << 2;
        AI_V4MAPPED: c_int = 1 << 3;
        AI_ADDRCONFIG: c_int = 1 << 5;
        NI_NUMERICHOST: c_int = 1;
        NI_NAMEREQD: c_int = 1 << 3;
        EAI_OVERFLOW: c_int = -12;

        IFF_UP: u32 = 1;
        IFF_BROADCAST: u32 = 1 << 1;
        IFF_LOOPBACK: u32 = 1 << 3;
        IFF_RUNNING: u32 = 1 << 6;
        IFF_MULTICAST: u32 = 1 << 12;
        SIOCGIFFLAGS: c_ulong = 0x8913;
        SIOCGIFADDR: c_ulong = 0x8915;
        SIOCGIFBRDADDR: c_ulong = 0x8919;
        SIOCGIFNETMASK: c_ulong = 0x891B;
        SIOCGIFMTU: c_ulong = 0x8921;
        SIOCGIFHWADDR: c_ulong = 0x8927;
        SIOCGIFINDEX: c_ulong = 0x8933;
        ARPHRD_ETHER: u16 = 1;
        ARPHRD_INFINIBAND: u16 = 32;
        ARPHRD_LOOPBACK: u16 = 772;
    }
}
