//! What a completion queue holds. Many queue pairs may each take their entries out, one after another,
//! so that leaves gaps until the next poll.

use std::collections::BTreeMap;

use verbsim_verbs::raw::QpHandle;

use super::cq::Cqe;
use super::ring::Ring;

/// Stands for the queue pair of a gap.
const GONE: QpHandle = QpHandle(0);

#[derive(Default)]
pub(super) struct Entries {
    ring: Ring<Cqe>,
    gaps: usize,
    index: Option<Box<Index>>,
}

/// Where each queue pair's entries are, among the first so many.
#[derive(Default)]
struct Index {
    places: BTreeMap<QpHandle, Vec<usize>>,
    len: usize,
}

impl Entries {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.ring.len() - self.gaps
    }

    #[inline(always)]
    pub fn push(&mut self) -> &mut Cqe {
        self.ring.push()
    }

    /// All but the oldest `skip`.
    #[inline]
    pub fn after(&self, skip: usize) -> impl Iterator<Item = &Cqe> {
        let (start, skip) = if self.gaps == 0 { (skip, 0) } else { (0, skip) };
        (start..self.ring.len()).map(|at| &self.ring[at]).filter(|it| it.qp != GONE).skip(skip)
    }

    #[inline(always)]
    pub fn without_gaps(&mut self) -> &mut Ring<Cqe> {
        if self.index.is_some() {
            crate::seldom(|| self.close_gaps());
        }
        &mut self.ring
    }

    fn close_gaps(&mut self) {
        self.ring.retain(|cqe| cqe.qp != GONE);
        (self.gaps, self.index) = (0, None);
    }

    fn places(&mut self) -> Option<&mut BTreeMap<QpHandle, Vec<usize>>> {
        let index = (!self.ring.is_empty()).then(|| self.index.get_or_insert_default())?;
        for at in std::mem::replace(&mut index.len, self.ring.len())..self.ring.len() {
            index.places.entry(self.ring[at].qp).or_default().push(at);
        }
        Some(&mut index.places)
    }

    pub fn count_of(&mut self, qp: QpHandle) -> usize {
        self.places().and_then(|places| places.get(&qp)).map_or(0, Vec::len)
    }

    /// Takes a queue pair's entries out, and shows them to `each`.
    pub fn remove(&mut self, qp: QpHandle, mut each: impl FnMut(&Cqe)) {
        for at in self.places().and_then(|places| places.remove(&qp)).unwrap_or_default() {
            each(&self.ring[at]);
            self.ring[at].qp = GONE;
            self.gaps += 1;
        }
        if self.gaps > self.ring.len() / 2 {
            self.close_gaps();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_never_show() {
        let (mut entries, mut model) = (Entries::default(), Vec::new());
        for step in 0..2000u64 {
            let qp = QpHandle(1 + step % 11);
            match step.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 61 {
                0 => {
                    let (mut removed, count) = (Vec::new(), entries.count_of(qp));
                    entries.remove(qp, |it| removed.push((it.qp, it.wc.wr_id)));
                    assert_eq!(
                        removed,
                        Vec::from_iter(model.extract_if(.., |(own, _)| *own == qp))
                    );
                    assert_eq!(count, removed.len());
                }
                1 if step % 3 == 0 && !model.is_empty() => {
                    assert_eq!(entries.without_gaps().pop().unwrap().wc.wr_id, model.remove(0).1);
                }
                _ => {
                    let entry = entries.push();
                    (entry.qp, entry.wc.wr_id) = (qp, step);
                    model.push((qp, step));
                }
            }
            assert_eq!(entries.len(), model.len());
            assert!(entries.after(2).map(|it| it.wc.wr_id).eq(model.iter().skip(2).map(|it| it.1)));
        }
    }
}
