//! The most that a scenario may ask for. A file that asks for more is refused as it is read.

use std::time::Duration;

/// Bytes in a scenario or a report.
pub const FILE_BYTES: u64 = 16 << 20;
/// Lists and objects, one inside another.
pub const NESTING: usize = 64;
/// Keys, values and comments in a file.
pub const VALUES: usize = 1_000_000;
/// Bytes in an id, or in the name of a host or device.
pub const NAME_BYTES: usize = 255;
/// Hosts.
pub const HOSTS: usize = verbsim_sim::MAX_HOSTS;
/// Ports beyond each host's first, over all hosts. Each needs a unicast LID above the hosts'.
pub const FURTHER_PORTS: usize = 0xBFFF - HOSTS;
/// P_Keys of a device. A port's attributes count them in 16 bits.
pub const PKEYS: usize = u16::MAX as usize;
/// Participants, over all workloads. Each is a thread with its own stack.
pub const PARTICIPANTS: usize = 16_384;
/// Faults.
pub const FAULTS: usize = 10_000;
/// Messages from one sender.
pub const MESSAGES: u64 = 1_000_000_000;
/// Bytes in a message.
pub const MESSAGE_BYTES: u64 = 1 << 30;
/// Entries in a queue.
pub const DEPTH: u64 = 1 << 15;
/// Bytes of buffers, over all workloads.
pub const BUFFER_BYTES: u64 = 16 << 30;
/// Any time or duration.
pub const TIME: Duration = Duration::from_secs(10_000 * 3600);
