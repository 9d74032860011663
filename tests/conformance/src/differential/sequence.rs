//! What a sequence is made of, and how a seed chooses one.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};
use verbsim_verbs::raw::SendFlags;
use verbsim_verbs::{Access, Mtu, Psn, QpAttrMask, QpState, QpType};

#[derive(Debug, Clone)]
pub struct Sequence {
    pub setup: Setup,
    pub steps: Vec<Step>,
}

/// The pair of queue pairs that a sequence starts from, both in RTS.
#[derive(Debug, Clone, Copy)]
pub struct Setup {
    pub qp_type: QpType,
    pub mtu: Mtu,
    pub psn: Psn,
    pub access: Access,
    pub signal_all: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    A,
    B,
}

#[derive(Debug, Clone)]
pub enum Step {
    /// Posts a list to the send queue.
    Post(Side, Vec<Work>),
    Receive(Side, Buffer),
    /// Moves to a state, or stays, with the attributes in a mask toggled from those required.
    Modify(Side, Option<QpState>, QpAttrMask),
    /// Deregisters the region that the peer's requests aim at.
    Deregister(Side),
    /// Resets and reconnects both ends, unless both are in RTS.
    Recover,
}

#[derive(Debug, Clone, Copy)]
pub struct Work {
    pub op: Op,
    pub local: Buffer,
    pub remote: Place,
    pub flags: SendFlags,
    pub inline: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Send(Option<u32>),
    Write(Option<u32>),
    Read,
    FetchAdd(u64),
    /// Whether it compares with what the word held at first.
    CompareSwap(bool),
    Bind,
    Invalidate,
    SendInvalidate,
}

#[derive(Debug, Clone, Copy)]
pub struct Buffer {
    pub at: usize,
    pub len: usize,
    /// Whether it is cut into two entries.
    pub split: bool,
    pub flaw: Option<Flaw>,
}

#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub at: usize,
    /// Whether it is reached through the peer's window, bound or not.
    pub window: bool,
    /// For a datagram, `Key` is a wrong Q_Key.
    pub flaw: Option<Flaw>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    Key,
    Range,
    Domain,
    Permission,
    /// More entries or inline bytes than the queue takes.
    Excess,
}

impl Side {
    pub fn peer(self) -> Self {
        if self == Self::A { Self::B } else { Self::A }
    }
}

impl Op {
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd(_) | Self::CompareSwap(_))
    }

    /// Whether its local buffer is written, rather than read.
    pub fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    pub fn suits(self, qp_type: QpType) -> bool {
        match self {
            Self::Send(_) => true,
            Self::Write(_) | Self::Bind | Self::Invalidate => qp_type != QpType::Ud,
            _ => qp_type == QpType::Rc,
        }
    }

    pub fn needs_receive(self) -> bool {
        matches!(self, Self::Send(_) | Self::Write(Some(_)) | Self::SendInvalidate)
    }
}

impl Sequence {
    pub fn generate(seed: u64) -> Self {
        let mut generator = Generator(Xoshiro256PlusPlus::seed_from_u64(seed));
        let setup = generator.setup();
        let mut steps = Vec::new();
        while steps.len() < 20 {
            generator.extend(&mut steps, setup);
        }
        Self { setup, steps }
    }

    /// Sequences that are a little shorter, the boldest cuts first.
    pub fn reductions(&self) -> Vec<Self> {
        let edit = |change: &dyn Fn(&mut Vec<Step>)| {
            let mut sequence = self.clone();
            change(&mut sequence.steps);
            sequence
        };
        let (len, mut shorter) = (self.steps.len(), Vec::new());
        for cut in [8, 4, 2, 1].into_iter().filter(|cut| *cut <= len) {
            let starts = (0..=len - cut).rev().step_by(cut);
            shorter.extend(starts.map(|at| edit(&|steps| drop(steps.drain(at..at + cut)))));
        }
        for (at, step) in self.steps.iter().enumerate() {
            if let Step::Post(side, list) = step
                && list.len() > 1
            {
                let without = |i| Step::Post(*side, [&list[..i], &list[i + 1..]].concat());
                shorter.extend((0..list.len()).map(|i| edit(&|steps| steps[at] = without(i))));
            }
        }
        shorter
    }
}

struct Generator(Xoshiro256PlusPlus);

impl Generator {
    /// Draws are 32 bits wide, so that a seed means the same on every machine.
    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn setup(&mut self) -> Setup {
        let withheld =
            self.pick(&[Access::REMOTE_WRITE, Access::REMOTE_READ, Access::REMOTE_ATOMIC]);
        Setup {
            qp_type: self.pick(&[QpType::Rc, QpType::Rc, QpType::Uc, QpType::Ud]),
            mtu: self.pick(&[Mtu::Mtu256, Mtu::Mtu1024, Mtu::Mtu4096]),
            psn: Psn::MAX - self.pick(&[0, 2, 9, 0x80_0000]),
            access: if self.percent(10) { Access::REMOTE - withheld } else { Access::REMOTE },
            signal_all: self.percent(20),
        }
    }

    fn extend(&mut self, steps: &mut Vec<Step>, setup: Setup) {
        let side = self.pick(&[Side::A, Side::A, Side::B]);
        match self.below(100) {
            0..8 if setup.qp_type == QpType::Rc => self.window(steps, side, setup),
            0..70 => self.post(steps, side, setup),
            70..78 => steps.push(Step::Receive(side, self.buffer(4200))),
            78..80 => steps.push(Step::Deregister(side)),
            80..84 => {
                steps.push(Step::Modify(side, Some(QpState::Sqd), QpAttrMask::empty()));
                self.post(steps, side, setup);
                steps.push(Step::Modify(side, Some(QpState::Rts), QpAttrMask::empty()));
            }
            84..88 => {
                let climb = [QpState::Reset, QpState::Init, QpState::Rtr];
                for state in &climb[..=self.below(3)] {
                    steps.push(Step::Modify(side, Some(*state), self.toggled(15)));
                }
            }
            _ => {
                let state = QpState::from_raw(self.below(8) as u32);
                steps.push(Step::Modify(side, state, self.toggled(50)));
            }
        }
        if self.percent(60) {
            steps.push(Step::Recover);
        }
    }

    /// A list of requests, most of which find the receives that they need.
    fn post(&mut self, steps: &mut Vec<Step>, side: Side, setup: Setup) {
        let count = self.pick(&[1, 1, 1, 2, 4]);
        let mut list: Vec<Work> = (0..count).map(|_| self.work(setup)).collect();
        // Without a fence, it is undefined whether a READ sees a later request's effect.
        for work in list.iter_mut().skip_while(|work| work.op != Op::Read) {
            if work.op != Op::Read {
                work.flags |= SendFlags::FENCE;
            }
        }
        for work in list.iter().filter(|work| work.op.needs_receive()) {
            if self.percent(90) {
                let len = work.local.len;
                let room = self.pick(&[len, len, len + 1, 4200, 4200, len.saturating_sub(1)]);
                steps.push(Step::Receive(side.peer(), self.buffer(room)));
            }
        }
        steps.push(Step::Post(side, list));
    }

    /// Binds a window and revokes it, while the peer uses it before and after.
    fn window(&mut self, steps: &mut Vec<Step>, side: Side, setup: Setup) {
        let revocation = self.pick(&[(side, Op::Invalidate), (side.peer(), Op::SendInvalidate)]);
        steps.push(Step::Receive(side, self.buffer(4200)));
        for (poster, op) in [(side, Op::Bind), revocation] {
            steps.push(Step::Post(poster, vec![self.work_of(op, setup)]));
            let op = self.pick(&[Op::Write(None), Op::Read, Op::FetchAdd(1)]);
            let mut access = self.work_of(op, setup);
            access.remote.window = true;
            steps.push(Step::Post(side.peer(), vec![access]));
        }
    }

    fn work(&mut self, setup: Setup) -> Work {
        let op = self.op(setup.qp_type);
        self.work_of(op, setup)
    }

    fn work_of(&mut self, op: Op, setup: Setup) -> Work {
        let mtu = setup.mtu.bytes();
        let any = self.below(4000);
        let len = match op {
            _ if op.is_atomic() && self.percent(95) => 8,
            _ => self.pick(&[0, 1, 8, 30, 48, mtu - 1, mtu, mtu + 1, any, any]),
        };
        let misalignment = if op.is_atomic() && self.percent(95) { 0 } else { self.below(8) };
        let at = 64 + 8 * self.below(32) + misalignment;
        let flaw = self.flaw(8).filter(|flaw| *flaw != Flaw::Excess);
        let mut flags = SendFlags::empty();
        flags.set(SendFlags::FENCE, self.percent(15));
        flags.set(SendFlags::SOLICITED, self.percent(30));
        flags.set(SendFlags::SIGNALED, self.percent(80));
        Work {
            op,
            local: self.buffer(len),
            remote: Place { at, window: self.percent(8), flaw },
            flags,
            inline: len <= 48 && matches!(op, Op::Send(_) | Op::Write(_)) && self.percent(40),
        }
    }

    fn op(&mut self, qp_type: QpType) -> Op {
        loop {
            let (imm, word) =
                (Some(self.0.next_u32()).filter(|_| self.percent(40)), self.0.next_u64());
            let op = match self.below(16) {
                0..4 => Op::Send(imm),
                4..7 => Op::Write(imm),
                7..9 => Op::Read,
                9 => Op::FetchAdd(word),
                10 => Op::CompareSwap(word % 2 == 0),
                11..13 => Op::Bind,
                13 => Op::Invalidate,
                _ => Op::SendInvalidate,
            };
            if op.suits(qp_type) || self.percent(4) {
                return op;
            }
        }
    }

    fn buffer(&mut self, len: usize) -> Buffer {
        Buffer { at: 64 + self.below(3000), len, split: self.percent(30), flaw: self.flaw(7) }
    }

    fn flaw(&mut self, chance: usize) -> Option<Flaw> {
        let flaws = [Flaw::Key, Flaw::Range, Flaw::Domain, Flaw::Permission, Flaw::Excess];
        self.percent(chance).then(|| self.pick(&flaws))
    }

    /// Perhaps one attribute. The simulator does not model alternate paths.
    fn toggled(&mut self, chance: usize) -> QpAttrMask {
        let left_out = QpAttrMask::STATE | QpAttrMask::ALT_PATH | QpAttrMask::PATH_MIG_STATE;
        let bits: Vec<QpAttrMask> = left_out.complement().iter().collect();
        if self.percent(chance) { self.pick(&bits) } else { QpAttrMask::empty() }
    }
}
