//! The C library's types that the two libraries embed, and socket addresses.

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
    }
}
