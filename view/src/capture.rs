//! Packet captures that Wireshark reads.

use std::io::{self, Write};
use std::time::Duration;

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriteError, PcapWriter};
use pcap_file::{DataLink, Endianness};
use verbsim_sim::{Event, Observer};
use verbsim_verbs::{Instant, LinkLayer};

use crate::Setup;

/// An observer that writes a pcap file: each packet once, as its sender transmitted it, at its
/// simulated time.
pub struct Capture {
    /// An observer cannot fail, so the first error waits here.
    pcap: io::Result<PcapWriter<Box<dyn Write>>>,
    link_layer: LinkLayer,
    record: Vec<u8>,
}

/// Wireshark reads native InfiniBand only inside Endace's Extensible Record Format.
const ERF_HEADER_LEN: usize = 16;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 0x04;

impl Capture {
    /// Starts a capture. It makes small writes, so buffer `out`.
    pub fn new(out: Box<dyn Write>, &Setup { link_layer, .. }: &Setup) -> Self {
        let header = PcapHeader {
            datalink: match link_layer {
                LinkLayer::InfiniBand => DataLink::ERF,
                LinkLayer::Roce => DataLink::ETHERNET,
            },
            ts_resolution: PcapTsResolution::NanoSecond,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        let pcap = PcapWriter::with_header(out, header).map_err(io_error);
        Self { pcap, link_layer, record: Vec::new() }
    }

    /// Flushes the file, and gives the first error in writing it.
    pub fn finish(self) -> io::Result<()> {
        self.pcap?.flush().map_err(io_error)
    }
}

impl Observer for Capture {
    fn observe(&mut self, at: Instant, event: &Event<'_>) {
        let (Event::Transmitted(packet), Ok(pcap)) = (event, &mut self.pcap) else { return };
        let (at, record) = (at - Instant::ZERO, &mut self.record);
        record.clear();
        packet.encode(record);
        if self.link_layer == LinkLayer::InfiniBand {
            record.splice(..0, erf_header(at, record.len()));
        }
        let packet =
            PcapPacket::new(at, record.len() as u32, &record[..]).map_err(io::Error::other);
        if let Err(error) = packet.and_then(|packet| pcap.write_packet(&packet).map_err(io_error)) {
            self.pcap = Err(error);
        }
    }
}

fn erf_header(at: Duration, packet_len: usize) -> [u8; ERF_HEADER_LEN] {
    let binary_fraction = (u64::from(at.subsec_nanos()) << 32).div_ceil(1_000_000_000);
    let mut header = [0; ERF_HEADER_LEN];
    header[..8].copy_from_slice(&(at.as_secs() << 32 | binary_fraction).to_le_bytes());
    header[8..10].copy_from_slice(&[ERF_INFINIBAND, ERF_VARYING_LENGTH]);
    header[10..12].copy_from_slice(&((ERF_HEADER_LEN + packet_len) as u16).to_be_bytes());
    header[14..].copy_from_slice(&(packet_len as u16).to_be_bytes());
    header
}

/// Keeps the operating system's reason, which the library's own message leaves out.
fn io_error(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(error) | PcapWriteError::FieldWriteFailed(_, error) => error,
        error => io::Error::other(error),
    }
}
