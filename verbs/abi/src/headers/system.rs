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
        IPPROTO_TCP: c_int = 6;
        IPPROTO_UDP: c_int = 17;

        AI_PASSIVE: c_int = 1;
        AI_CANONNAME: c_int = 1 << 1;
        AI_NUMERICHOST: c_int = 1 << 2;
        AI_V4MAPPED: c_int = 1 << 3;
        AI_ADDRCONFIG: c_int = 1 << 5;
        NI_NUMERICHOST: c_int = 1;
        NI_NAMEREQD: c_int = 1 << 3;
        EAI_OVERFLOW: c_int = -12;
    }
}
