//! Every interleaving of two small ends.

use std::collections::{BTreeSet, VecDeque};

use super::*;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct End {
    credits: Credits,
    unsent: u8,
    /// Frames that have taken a receive, and are not yet polled.
    arrived: VecDeque<u32>,
    held: u32,
    receives: u32,
    closing: bool,
    /// Frames like `Clear` that it may yet send, which have receives of their own.
    answers: u8,
}

impl End {
    fn new(receives: u32, peers: u32, unsent: u8) -> Self {
        let (mut credits, arrived) = (Credits::new(receives - 1), VecDeque::new());
        credits.start(peers - 1);
        Self { credits, unsent, arrived, held: 0, receives, closing: false, answers: 1 }
    }

    fn next_frame(&self, after_silence: bool) -> Option<Kind> {
        let finish = (self.closing || self.credits.peer_finished) && !self.credits.finished;
        let paid = if self.unsent > 0 { Some(Kind::Data) } else { finish.then_some(Kind::Finish) };
        let paid = paid.and_then(|kind| self.credits.afford(kind));
        paid.or(self.credits.upkeep(self.unsent > 0, after_silence))
    }

    fn send(&mut self, kind: Kind, peer: &mut Self) {
        if kind == Kind::Clear {
            self.answers -= 1;
        } else {
            peer.receives = peer.receives.checked_sub(1).expect("receiver not ready");
        }
        peer.arrived.push_back(self.credits.send(kind));
        self.unsent -= u8::from(kind == Kind::Data);
    }

    fn poll(&mut self) {
        match self.credits.receive(self.arrived.pop_front().unwrap()).unwrap() {
            Kind::Data => self.held += 1,
            Kind::Nudge => self.repost(),
            Kind::Clear => {}
            _ => self.receives += 1,
        }
    }

    fn repost(&mut self) {
        self.receives += 1;
        self.credits.reposted();
    }
}

/// Every state that one step of `own` leads to.
fn steps(own: &End, peer: &End) -> Vec<[End; 2]> {
    let mut next = Vec::new();
    let mut step = |possible: bool, act: &dyn Fn(&mut End, &mut End)| {
        if possible {
            let (mut own, mut peer) = (own.clone(), peer.clone());
            act(&mut own, &mut peer);
            next.push([own, peer]);
        }
    };
    let frame = own.next_frame(true);
    step(frame.is_some(), &|own, peer| own.send(frame.unwrap(), peer));
    step(own.answers > 0, &|own, peer| own.send(Kind::Clear, peer));
    step(!own.arrived.is_empty(), &|own, _| own.poll());
    step(!own.closing && own.unsent == 0, &|own, _| own.closing = true);
    step(own.held > 0, &|own, _| {
        own.held -= 1;
        own.repost();
    });
    next
}

/// Runs both ends, with no help from their applications, until they fall silent.
fn settle([a, b]: &mut [End; 2], after_silence: bool) {
    let turn = |own: &mut End, peer: &mut End, after_silence| {
        while !own.arrived.is_empty() {
            own.poll();
        }
        own.next_frame(after_silence).map(|kind| own.send(kind, peer)).is_some()
    };
    let mut rounds = (0..40).map(|round| after_silence && round == 0);
    assert!(rounds.any(|late| !(turn(a, b, late) | turn(b, a, late))), "chatter: {a:?} {b:?}");
}

/// Only a message with no room to go to may wait for an application.
fn assert_live(mut ends: [End; 2]) {
    settle(&mut ends, false);
    settle(&mut ends, true);
    let [a, b] = &ends;
    for (own, peer) in [(a, b), (b, a)] {
        if own.unsent > 0 {
            assert_eq!(peer.held, own.credits.window, "starved: {ends:?}");
        } else if own.closing || own.credits.peer_finished {
            assert!(peer.credits.peer_finished, "cannot finish: {ends:?}");
        }
    }
}

#[test]
fn no_interleaving_finds_no_receive_or_gets_stuck() {
    for (a, b, replies) in [(2, 2, 3), (2, 3, 2), (3, 3, 1), (2, 4, 0)] {
        let mut todo = vec![[End::new(a, b, 3), End::new(b, a, replies)]];
        let mut seen = BTreeSet::new();
        while let Some([a, b]) = todo.pop() {
            let mut next = steps(&a, &b);
            next.extend(steps(&b, &a).into_iter().map(|[b, a]| [a, b]));
            todo.extend(next.into_iter().filter(|state| seen.insert(state.clone())));
            assert_live([a, b]);
        }
    }
}
