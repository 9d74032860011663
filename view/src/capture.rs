//! Packet captures that Wireshark reads.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriteError, PcapWriter};
use pcap_file::{DataLink, Endianness};
use verbsim_sim::{Event, Fate, Hop, Observer, PacketView};
use verbsim_verbs::{Instant, LinkLayer};

use crate::Setup;

/// An observer that writes a pcap file: each packet once, at the simulated time that its sender
/// transmitted it. One that switches may mark has the headers that it arrived with.
pub struct Capture {
    /// An observer cannot fail, so the first error waits here.
    pcap: io::Result<PcapWriter<Box<dyn Write>>>,
    link_layer: LinkLayer,
    /// In order, from the first packet that may yet be marked.
    waiting: VecDeque<Record>,
    waiting_bytes: usize,
}

struct Record {
    at: Duration,
    /// Its packet's. A pause frame has that of the packet before it.
    number: u64,
    bytes: Vec<u8>,
    is_in_flight: bool,
}

/// Beyond this, a packet that is stuck in a switch is written as it was sent.
const MOST_WAITING_BYTES: usize = 256 << 20;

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
                LinkLayer::Roce | LinkLayer::Iwarp => DataLink::ETHERNET,
            },
            ts_resolution: PcapTsResolution::NanoSecond,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        let pcap = PcapWriter::with_header(out, header).map_err(io_error);
        Self { pcap, link_layer, waiting: VecDeque::new(), waiting_bytes: 0 }
    }

    /// Flushes the file, and gives the first error in writing it.
    pub fn finish(mut self) -> io::Result<()> {
        self.write_while(|_| true);
        self.pcap?.flush().map_err(io_error)
    }

    fn add(&mut self, record: Record) {
        self.waiting_bytes += record.bytes.len();
        self.waiting.push_back(record);
    }

    fn land(&mut self, packet: &PacketView<'_>) {
        let number = packet.number().unwrap_or(0);
        let place = self.waiting.partition_point(|record| record.number < number);
        if let Some(record) =
            self.waiting.get_mut(place).filter(|it| it.number == number && it.is_in_flight)
        {
            record.is_in_flight = false;
            record.bytes.clear();
            packet.encode(&mut record.bytes);
        }
    }

    fn write_while(&mut self, is_due: impl Fn(&Self) -> bool) {
        while is_due(self)
            && let Some(Record { at, mut bytes, .. }) = self.waiting.pop_front()
        {
            self.waiting_bytes -= bytes.len();
            if self.link_layer == LinkLayer::InfiniBand {
                bytes.splice(..0, erf_header(at, bytes.len()));
            }
            let Ok(pcap) = &mut self.pcap else { continue };
            let packet =
                PcapPacket::new(at, bytes.len() as u32, &bytes[..]).map_err(io::Error::other);
            if let Err(error) = packet.and_then(|it| pcap.write_packet(&it).map_err(io_error)) {
                self.pcap = Err(error);
            }
        }
    }
}

impl Observer for Capture {
    fn observe(&mut self, at: Instant, event: &Event<'_>) {
        let (at, mut bytes) = (at - Instant::ZERO, Vec::new());
        match *event {
            Event::Transmitted(packet) => {
                packet.encode(&mut bytes);
                let (number, is_in_flight) = (packet.number().unwrap_or(0), packet.can_be_marked());
                self.add(Record { at, number, bytes, is_in_flight });
            }
            Event::Paused { hop, priority, is_paused, .. }
                if self.link_layer == LinkLayer::Roce =>
            {
                let number = self.waiting.back().map_or(0, |record| record.number);
                let bytes = pause_frame(hop, priority, is_paused);
                self.add(Record { at, number, bytes, is_in_flight: false });
            }
            Event::Arrived(packet) | Event::Discarded { packet, .. } => self.land(&packet),
            Event::Decided { fate, .. } if fate.contains(Fate::DROPPED) => {
                self.waiting.back_mut().into_iter().for_each(|it| it.is_in_flight = false);
            }
            _ => return,
        }
        self.write_while(|it| {
            it.waiting_bytes > MOST_WAITING_BYTES
                || it.waiting.front().is_some_and(|it| !it.is_in_flight)
        });
    }
}

/// IEEE 802.1Qbb's frame, from a made-up address that ends in the link's number and the pausing end.
fn pause_frame(Hop { link, from, .. }: Hop, priority: u8, is_paused: bool) -> Vec<u8> {
    const SHORTEST_FRAME: usize = 60;
    let source = 0x02FF_u64 << 32 | (link as u64) << 8 | (1 - from) as u64;
    let mut frame = vec![0x01, 0x80, 0xC2, 0, 0, 0x01];
    frame.extend(&source.to_be_bytes()[2..]);
    frame.extend([0x88, 0x08, 0x01, 0x01, 0, 1 << priority]);
    frame.extend((0..8).flat_map(|it| [if is_paused && it == priority { 0xFF } else { 0 }; 2]));
    frame.resize(SHORTEST_FRAME, 0);
    frame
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
