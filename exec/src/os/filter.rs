//! The seccomp filter, which hands some system calls to the scheduler and lets the rest through.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_int, c_long};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};
use verbsim_dropin::protocol::doorbell::UNFILTERED;

/// What becomes of one system call.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Rule {
    Catch(c_long),
    /// Only if the low half of the argument at this index has one of these values.
    CatchIf(c_long, u32, &'static [u32]),
    /// The same, or else if the argument at the second index has these bits of this mask.
    CatchIfEither(c_long, (u32, &'static [u32]), (u32, u32, u32)),
    /// It fails with this errno.
    Refuse(c_long, c_int),
}

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

const X86_64: u32 = 0xC000_003E;
const FIRST_X32_CALL: u32 = 0x4000_0000;

const NO_SUCH_CALL: Verdict = Verdict::Refuse(libc::ENOSYS);
const WITHOUT_ARGUMENTS: [c_long; 5] =
    [libc::SYS_pause, libc::SYS_fork, libc::SYS_vfork, libc::SYS_sched_yield, libc::SYS_getppid];

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn refuse(errno: c_int) -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// What becomes of a range of numbers. Their instructions are in this order, since jumps go forwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    CatchIfEither((u32, &'static [u32]), (u32, u32, u32)),
    CatchIf(u32, &'static [u32]),
    CatchUnlessMarked,
    Catch,
    Allow,
    Refuse(c_int),
}

/// A program that is written from its end, so that each jump's target is known.
#[derive(Default)]
struct Backwards(Vec<sock_filter>);

/// An instruction, by how many follow it.
type Label = usize;

impl Backwards {
    fn add(&mut self, instruction: sock_filter) -> Label {
        self.0.push(instruction);
        self.0.len() - 1
    }

    fn branch(&mut self, test: u32, k: u32, targets: [Label; 2]) -> Label {
        // A jump reaches only so far, so a distant target gets a stepping stone.
        let reach = usize::from(u8::MAX) - 2;
        let near = targets.map(|target| match self.0.len() - target - 1 {
            distance if distance > reach => self.add(statement(BPF_JMP | BPF_JA, distance as u32)),
            _ => target,
        });
        let [jt, jf] = near.map(|target| (self.0.len() - target - 1) as u8);
        self.add(sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k })
    }

    /// Goes to the first target if the argument at `index` has one of these values.
    fn any_of(&mut self, index: u32, values: &[u32], [found, otherwise]: [Label; 2]) -> Label {
        values.iter().fold(otherwise, |next, value| self.branch(BPF_JEQ, *value, [found, next]));
        self.add(load(ARGUMENTS + 8 * index))
    }

    /// A binary search of ranges, each given by its first number.
    fn search(&mut self, ranges: &[(u32, Label)]) -> Label {
        let [_, _, ..] = ranges else { return ranges[0].1 };
        let (low, high) = ranges.split_at(ranges.len() / 2);
        let targets = [self.search(high), self.search(low)];
        self.branch(BPF_JGE, high[0].0, targets)
    }
}

/// A call that no rule names is judged by its number alone, so the kernel caches its verdict. It runs
/// the filter for every number to find those, which is why that is short and shallow.
pub(crate) fn compile(rules: impl IntoIterator<Item = Rule>) -> Vec<sock_filter> {
    let mut ranges = BTreeMap::from([(0, Verdict::Allow), (FIRST_X32_CALL, NO_SUCH_CALL)]);
    for rule in rules {
        let (number, verdict) = match rule {
            // The register of a first argument that it does not have may still hold the mark.
            Rule::Catch(number) if WITHOUT_ARGUMENTS.contains(&number) => (number, Verdict::Catch),
            Rule::Catch(number) => (number, Verdict::CatchUnlessMarked),
            Rule::CatchIf(number, index, values) => (number, Verdict::CatchIf(index, values)),
            Rule::CatchIfEither(number, values, bits) => {
                (number, Verdict::CatchIfEither(values, bits))
            }
            Rule::Refuse(number, errno) => (number, Verdict::Refuse(errno)),
        };
        ranges.insert(number as u32, verdict);
        ranges.entry(number as u32 + 1).or_insert(Verdict::Allow);
    }
    let (mut program, mut labels) = (Backwards::default(), BTreeMap::new());
    let needed = [Verdict::CatchUnlessMarked, Verdict::Catch];
    for verdict in ranges.values().copied().chain(needed).collect::<BTreeSet<_>>().into_iter().rev()
    {
        let label = match verdict {
            Verdict::Refuse(errno) => program.add(refuse(errno)),
            Verdict::Allow => program.add(statement(BPF_RET, libc::SECCOMP_RET_ALLOW)),
            Verdict::Catch => program.add(statement(BPF_RET, libc::SECCOMP_RET_USER_NOTIF)),
            Verdict::CatchUnlessMarked => {
                let targets = [labels[&Verdict::Allow], labels[&Verdict::Catch]];
                program.branch(BPF_JEQ, (UNFILTERED >> 32) as u32, targets);
                program.add(load(ARGUMENTS + 4))
            }
            Verdict::CatchIf(index, values) => {
                let targets = [labels[&Verdict::CatchUnlessMarked], labels[&Verdict::Allow]];
                program.any_of(index, values, targets)
            }
            Verdict::CatchIfEither((index, values), (other, bits, mask)) => {
                let caught = labels[&Verdict::CatchUnlessMarked];
                program.branch(BPF_JEQ, bits, [caught, labels[&Verdict::Allow]]);
                program.add(statement(BPF_ALU | BPF_AND, mask));
                let otherwise = program.add(load(ARGUMENTS + 8 * other));
                program.any_of(index, values, [caught, otherwise])
            }
        };
        labels.insert(verdict, label);
    }
    let mut ranges: Vec<_> =
        ranges.iter().map(|(first, verdict)| (*first, labels[verdict])).collect();
    ranges.dedup_by_key(|(_, label)| *label);
    program.search(&ranges);
    let native = program.add(load(NUMBER));
    program.branch(BPF_JEQ, X86_64, [native, labels[&NO_SUCH_CALL]]);
    program.add(load(ARCHITECTURE));
    program.0.into_iter().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs it as the kernel would.
    fn judge(program: &[sock_filter], number: u32, args: [u64; 2]) -> u32 {
        let [a, b] = args.map(|arg| [arg as u32, (arg >> 32) as u32]);
        let (data, mut at, mut value) = ([[number, X86_64], [0, 0], a, b].concat(), 0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[at];
            let skip = |holds| usize::from(if holds { jt } else { jf });
            at += 1 + match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_JMP | BPF_JA => k as usize,
                code if code == BPF_JMP | BPF_JEQ => skip(value == k),
                code if code == BPF_JMP | BPF_JGE => skip(value >= k),
                code if code == BPF_ALU | BPF_AND => {
                    value &= k;
                    0
                }
                _ => {
                    value = data[k as usize / 4];
                    0
                }
            };
        }
    }

    #[test]
    fn either_test_is_enough() {
        let program = compile([Rule::CatchIfEither(9, (0, &[5]), (1, 0x10, 0x810))]);
        let is_caught = |args| judge(&program, 9, args) == libc::SECCOMP_RET_USER_NOTIF;
        assert_eq!(
            [[5, 0], [3, 0x32], [3, 0x22], [3, 0x812]].map(is_caught),
            [true, true, false, false]
        );
    }

    #[test]
    fn each_number_meets_its_own_rule() {
        let rule = |number| match number % 7 {
            0 | 1 => Some(Rule::Catch(number)),
            3 => Some(Rule::CatchIf(number, 1, &[5, 6])),
            5 => Some(Rule::Refuse(number, libc::EPERM)),
            _ => None,
        };
        let program = compile((0..700).rev().filter_map(rule));
        for (number, args) in
            (0..700).flat_map(|it| [(it, [0, 6]), (it, [0, 7]), (it, [UNFILTERED, 6])])
        {
            let is_marked = args[0] != 0 && !WITHOUT_ARGUMENTS.contains(&number);
            let expected = match rule(number) {
                Some(Rule::Catch(_)) if !is_marked => libc::SECCOMP_RET_USER_NOTIF,
                Some(Rule::CatchIf(..)) if args == [0, 6] => libc::SECCOMP_RET_USER_NOTIF,
                Some(Rule::Refuse(..)) => refuse(libc::EPERM).k,
                _ => libc::SECCOMP_RET_ALLOW,
            };
            assert_eq!(judge(&program, number as u32, args), expected, "{number} {args:?}");
        }
        assert_eq!(judge(&program, FIRST_X32_CALL + 1, [0; 2]), refuse(libc::ENOSYS).k);
    }
}
