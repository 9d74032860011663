//! Packet captures that Wireshark reads.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::Duration;

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriteError, PcapWriter};
use pcap_file::{DataLink, Endianness};
use verbsim_sim::{Event, Observer, PacketView};
use verbsim_verbs::{Instant, LinkLayer};

/// An observer that writes a pcap file: each packet once, as its sender transmitted it, at its
/// simulated time. Clones share the file, so keep one to [finish](Self::finish) it with.
#[derive(Clone)]
pub struct Capture(Rc<RefCell<Writer>>);

struct Writer {
    pcap: PcapWriter<Box<dyn Write>>,
    link_layer: LinkLayer,
    record: Vec<u8>,
    /// An observer cannot fail, so the first error waits here.
    status: io::Result<()>,
}

/// Wireshark reads native InfiniBand only inside Endace's Extensible Record Format.
const ERF_HEADER_LEN: usize = 16;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 0x04;

impl Capture {
    /// Starts a capture of a fabric with this link layer. It makes small writes, so buffer `out`.
    pub fn new(out: impl Write + 'static, link_layer: LinkLayer) -> io::Result<Self> {
        let header = PcapHeader {
            datalink: match link_layer {
                LinkLayer::InfiniBand => DataLink::ERF,
                LinkLayer::Roce => DataLink::ETHERNET,
            },
            ts_resolution: PcapTsResolution::NanoSecond,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        let out: Box<dyn Write> = Box::new(out);
        let pcap = PcapWriter::with_header(out, header).map_err(io_error)?;
        let writer = Writer { pcap, link_layer, record: Vec::new(), status: Ok(()) };
        Ok(Self(Rc::new(RefCell::new(writer))))
    }

    /// Flushes the file, and gives the first error in writing it.
    pub fn finish(self) -> io::Result<()> {
        let mut writer = self.0.borrow_mut();
        std::mem::replace(&mut writer.status, Ok(()))?;
        writer.pcap.flush().map_err(io_error)
    }
}

impl Observer for Capture {
    fn observe(&mut self, at: Instant, event: &Event<'_>) {
        let mut writer = self.0.borrow_mut();
        if let (Event::Transmitted(packet), Ok(())) = (event, &writer.status) {
            writer.status = writer.write(at - Instant::ZERO, packet);
        }
    }
}

impl Writer {
    fn write(&mut self, at: Duration, packet: &PacketView<'_>) -> io::Result<()> {
        let record = &mut self.record;
        record.clear();
        packet.encode(record);
        if self.link_layer == LinkLayer::InfiniBand {
            record.splice(..0, erf_header(at, record.len()));
        }
        let packet = PcapPacket::new(at, record.len() as u32, &record[..]);
        self.pcap.write_packet(&packet.map_err(io::Error::other)?).map(drop).map_err(io_error)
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

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture").finish_non_exhaustive()
    }
}
