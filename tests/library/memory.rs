//! Memory of the program's own, slices of regions, and timestamps.

use std::sync::Arc;

use verbsim::sim::{DeviceConfig, HostConfig, Profile};
use verbsim::{Access, Call, Errno, Fault, SendRequest, Sim};

use crate::{End, MS, Outcome, pair};

/// Bytes that start at an offset into their owner, which counts its clones.
struct Mapping(Vec<u8>, usize, #[allow(dead_code)] Arc<()>);

impl AsMut<[u8]> for Mapping {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0[self.1..]
    }
}

#[test]
fn a_vec_and_a_box_go_out_and_come_back_in_place() -> Outcome {
    let sim = Sim::builder().strict().build()?;
    let (a, b) = pair(&sim)?;
    let (message, room) = (b"hello".to_vec(), Box::<[u8]>::from([0; 7]));
    let places = (message.as_ptr(), room.as_ptr());
    b.qp.post_recv(b.pd.register(room)?, 0)?;
    a.qp.post_send(SendRequest::send(a.pd.register(message)?))?;
    let sent = a.cq.wait()?.ok()?.buffers.pop().unwrap();
    let message: Vec<u8> = sent.into_inner::<String>().unwrap_err().into_inner().unwrap();
    let room: Box<[u8]> = b.cq.wait()?.ok()?.buffers.pop().unwrap().into_inner().unwrap();
    assert_eq!((&*room, (message.as_ptr(), room.as_ptr())), (&b"hello\0\0"[..], places));
    assert!(a.pd.alloc_buffer(1)?.into_inner::<Vec<u8>>().is_err());
    Ok(sim.verdict()?)
}

#[test]
fn memory_that_is_refused_comes_back() -> Outcome {
    let sim = Sim::builder().fault(Fault::fail_call(1.0).calls([Call::RegMr])).build()?;
    let pd = End::new(&sim, "a")?.pd;
    assert_eq!(pd.register(vec![1, 2]).unwrap_err().memory, [1, 2]);
    assert!(pd.register(Vec::new()).unwrap_err().to_string().contains("empty"));
    let bytes = vec![0; 32];
    let odd = bytes.as_ptr().align_offset(8) + 1;
    let refused = pd.register_region(Mapping(bytes, odd, Arc::default()), Access::REMOTE);
    assert!(refused.unwrap_err().to_string().contains("multiple of 8"));
    Ok(())
}

#[test]
fn a_region_of_any_length_is_reached_to_its_last_byte() -> Outcome {
    let sim = Sim::builder().strict().build()?;
    let (a, b) = pair(&sim)?;
    let region = b.pd.register_region(Vec::from_iter(0..13), Access::REMOTE)?;
    a.qp.post_send(SendRequest::write(a.pd.buffer_from(&[99])?, region.remote().offset(12)))?;
    a.cq.wait()?.ok()?;
    region.write(7, &[70, 80]);
    region.write(10, &[100]);
    let mut middle = [0; 2];
    region.read(9, &mut middle);
    let expected = [0, 1, 2, 3, 4, 5, 6, 70, 80, 9, 100, 11, 99];
    assert_eq!((middle, region.to_vec()), ([9, 100], expected.to_vec()));
    assert_eq!(region.deregister()?.into_inner::<Vec<u8>>().unwrap(), expected);
    Ok(())
}

#[test]
fn a_request_keeps_the_region_that_it_has_a_slice_of() -> Outcome {
    let sim = Sim::builder().strict().build()?;
    let ((a, b), owners) = (pair(&sim)?, Arc::new(()));
    let source = Mapping(b"0123456789".to_vec(), 0, Arc::clone(&owners));
    let (source, sink) =
        (a.pd.register_region(source, Access::empty())?, b.pd.alloc_region(8, Access::empty())?);
    assert!(
        b.qp.post_send(SendRequest::send(source.slice(0..1)))
            .unwrap_err()
            .error
            .is_foreign_object()
    );
    b.qp.post_recv(sink.slice(4..8), 0)?;
    a.qp.post_send(SendRequest::send(source.slice(2..5)))?;
    let refused = source.deregister().unwrap_err();
    assert_eq!(refused.error.errno(), Errno::EBUSY);
    drop(refused);
    assert_eq!(Arc::strong_count(&owners), 2);
    assert_eq!((b.cq.wait()?.ok()?.wc.byte_len, &sink.to_vec()[3..]), (3, &b"\x00234\0"[..]));
    assert_eq!(a.cq.wait()?.ok()?.bytes(), b"");
    assert_eq!(Arc::strong_count(&owners), 1);
    Ok(sim.verdict()?)
}

#[test]
fn a_timestamp_says_when_a_message_came_and_not_when_it_was_polled() -> Outcome {
    let sim = Sim::builder().build()?;
    let (a, b) =
        End::new(&sim, "a")?.join(End::on(sim.context("b")?.create_timestamped_cq(128)?)?)?;
    for buffer in b.pd.alloc_buffers(2, 8)? {
        b.qp.post_recv(buffer, 0)?;
    }
    for buffer in a.pd.alloc_buffers(2, 8)? {
        a.qp.post_send(SendRequest::send(buffer))?;
        a.ctx.sleep(3 * MS)?;
    }
    let (first, second) = (b.cq.wait()?.timestamp().unwrap(), b.cq.wait()?.timestamp().unwrap());
    assert_eq!((second - first).as_micros(), 3000);
    assert_eq!(a.cq.wait()?.timestamp(), None);

    let soft = HostConfig::new("a").device(DeviceConfig::like(Profile::Rxe, "rxe0"));
    let sim = Sim::builder().link_layer(verbsim::LinkLayer::Roce).host(soft).build()?;
    assert_eq!(sim.context("a")?.create_timestamped_cq(1).unwrap_err().errno(), Errno::EOPNOTSUPP);
    Ok(())
}
