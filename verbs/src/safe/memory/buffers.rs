//! The buffers of one request.

use std::ops::{Deref, DerefMut};
use std::{option, slice, vec};

use super::registration::SharedRegistration;
use crate::raw::Sge;
use crate::safe::owned::Object;
use crate::{Buffer, Context, Result};

/// The scatter/gather list of one request. A single buffer needs no allocation.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(pd: &ProtectionDomain, qp: &QueuePair) -> Result<()> {
/// let (header, body) = (pd.buffer_from(b"PUT ")?, pd.register(vec![0_u8; 4096])?);
/// qp.post_send(SendRequest::send(Buffers::from([header, body])))?;
/// # Ok(()) }
/// ```
#[derive(Default)]
pub struct Buffers(List);

#[derive(Default)]
enum List {
    #[default]
    None,
    One(Buffer),
    Any(Vec<Buffer>),
    /// Part of a region, which lends no reference and so is no buffer.
    Region(SharedRegistration, Sge),
}

impl Buffers {
    /// No buffers: a message of no bytes.
    #[inline]
    pub fn new() -> Self {
        Self(List::None)
    }

    pub(super) fn of_region(registration: SharedRegistration, part: Sge) -> Self {
        Self(List::Region(registration, part))
    }

    /// At least as many as the entries of its [list](Self::list).
    #[inline(always)]
    pub(in crate::safe) fn most_entries(&self) -> usize {
        if let List::Any(buffers) = &self.0 { buffers.len() } else { 1 }
    }

    /// Takes the last buffer, which for most requests is the only one.
    #[inline]
    pub fn pop(&mut self) -> Option<Buffer> {
        if let List::Any(buffers) = &mut self.0 {
            return buffers.pop();
        }
        let List::One(buffer) = std::mem::take(self).0 else { return None };
        Some(buffer)
    }

    /// Makes the list that a device takes, in the start of `room`: of whole capacities for a
    /// receive, or else of lengths.
    #[inline(always)]
    pub(in crate::safe) fn list<'a>(
        &self,
        context: &Context,
        whole: bool,
        room: &mut &'a mut [Sge],
    ) -> Result<&'a [Sge]> {
        let mut count = 0;
        // To some adapters a length of 0 means 2 GiB, so such entries are left out.
        if let List::One(buffer) = &self.0 {
            room[0] = buffer.sge(context, whole)?;
            count = usize::from(room[0].len > 0);
        } else if let List::Region(registration, part) = &self.0 {
            context.check_owns(registration.context(), "post", "region")?;
            (room[0], count) = (*part, usize::from(part.len > 0));
        } else {
            for buffer in self.iter() {
                room[count] = buffer.sge(context, whole)?;
                count += usize::from(room[count].len > 0);
            }
        }
        let list;
        (list, *room) = std::mem::take(room).split_at_mut(count);
        Ok(list)
    }

    /// Sets the lengths to those of a received message of `len` bytes.
    #[inline(always)]
    pub(in crate::safe) fn set_received(&mut self, len: u32) {
        match &mut self.0 {
            List::None | List::Region(..) => 0,
            List::One(buffer) => buffer.receive(len),
            List::Any(buffers) => buffers.iter_mut().fold(len, |left, buffer| buffer.receive(left)),
        };
    }
}

/// Holds the lists of the requests being posted, so that posting allocates nothing.
#[derive(Debug, Default)]
pub(in crate::safe) struct SgeRoom(Vec<Sge>);

impl SgeRoom {
    #[inline(always)]
    pub fn with_room_for(&mut self, buffers: usize) -> &mut [Sge] {
        if self.0.len() < buffers {
            self.0.resize(buffers, Sge::default());
        }
        &mut self.0
    }
}

verbsim_abi::prints!(Debug for Buffers: |it, f| f.debug_list().entries(it.iter()).finish());

impl Deref for Buffers {
    type Target = [Buffer];

    #[inline]
    fn deref(&self) -> &[Buffer] {
        match &self.0 {
            List::None | List::Region(..) => &[],
            List::One(buffer) => slice::from_ref(buffer),
            List::Any(buffers) => buffers,
        }
    }
}

impl DerefMut for Buffers {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Buffer] {
        match &mut self.0 {
            List::None | List::Region(..) => &mut [],
            List::One(buffer) => slice::from_mut(buffer),
            List::Any(buffers) => buffers,
        }
    }
}

impl From<Buffer> for Buffers {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(List::One(buffer))
    }
}

impl From<Vec<Buffer>> for Buffers {
    fn from(buffers: Vec<Buffer>) -> Self {
        Self(List::Any(buffers))
    }
}

impl<const N: usize> From<[Buffer; N]> for Buffers {
    fn from(buffers: [Buffer; N]) -> Self {
        match N {
            1 => buffers.into_iter().next().map(Self::from).unwrap_or_default(),
            _ => Vec::from(buffers).into(),
        }
    }
}

impl IntoIterator for Buffers {
    type Item = Buffer;
    type IntoIter = IntoBuffers;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        let (one, any) = match self.0 {
            List::None | List::Region(..) => (None, Vec::new()),
            List::One(buffer) => (Some(buffer), Vec::new()),
            List::Any(buffers) => (None, buffers),
        };
        IntoBuffers(one.into_iter().chain(any))
    }
}

/// Gives up the buffers of a list, in order.
#[derive(Debug)]
pub struct IntoBuffers(std::iter::Chain<option::IntoIter<Buffer>, vec::IntoIter<Buffer>>);

impl Iterator for IntoBuffers {
    type Item = Buffer;

    #[inline]
    fn next(&mut self) -> Option<Buffer> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}
