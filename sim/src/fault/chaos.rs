//! The fault `chaos`: the mix that a seed draws, and what each packet can be made to bear.
//!
//! It harms a packet only in a way that its own transport is sure to mend, and to mend soon.
//!
//! | Packets | May be |
//! |---|---|
//! | RC requests and READ responses | repeated; lost or passed, if the QP has a timeout and 3 retries left |
//! | ACKs, atomics' too | repeated or late, but never lost, since the peer may have gone before the retry |
//! | The CM's | repeated or delayed; a first REQ or REP may be lost, which costs up to 7 s |
//! | UD, UC, TCP, UDP and NAKs | delayed by up to 100 µs, in order |
//!
//! No RC packet is late by more than 1 ms or an eighth of its QP's timeout. Losses stop after 8
//! timeouts, and cost a run at most 10 s or a quarter of its `timeout`.

use std::time::Duration;

use super::judge::Crossing;
use super::spec::Harm;
use crate::decision::Draw;
use crate::wire::{CmKind, Kind, Operation, Slack};
use crate::{Ingredient, Packets};

/// How long its losses may keep a run waiting in all, unless it is told.
pub(super) const USUAL_PATIENCE: Duration = Duration::from_secs(10);
/// Nothing is lost once requesters have timed out this often.
const MOST_TIMEOUTS: u64 = 8;
/// A loss costs one retry, or two if a NAK meets the end of the timer.
const RETRIES_NEEDED: u8 = 3;
/// Late packets leave most of their requester's timeout for the other causes of lateness.
const SHARE_OF_TIMEOUT: u32 = 8;
/// Others wait behind a delayed packet, and their timeouts are not known.
const LONGEST_DELAY: Duration = Duration::from_micros(100);
/// The longest that rdma_cm takes to repeat a REQ or a REP.
const CM_RESEND: Duration = Duration::from_secs(7);

const RATES: [f64; 3] = [0.002, 0.02, 0.1];
/// A connection has only a few of the CM's messages.
const CM_RATE: f64 = 0.25;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Part {
    Loss,
    Corrupt,
    Duplicate,
    Reorder,
    Delay,
    Cm,
    Timing,
}

impl Part {
    const ALL: [Self; 7] = {
        use Part::*;
        [Loss, Corrupt, Duplicate, Reorder, Delay, Cm, Timing]
    };

    fn name(self) -> &'static str {
        ["loss", "corrupt", "duplicate", "reorder", "delay", "cm", "timing"][self as usize]
    }

    /// The share of seeds that have it.
    fn likelihood(self) -> f64 {
        if matches!(self, Self::Corrupt | Self::Cm) { 0.25 } else { 0.5 }
    }
}

/// What a seed has drawn, and what that has done so far.
pub(super) struct Mix {
    /// Of each part. One fault can hide what another would show, so some are 0.
    rates: [f64; Part::ALL.len()],
    hits: [u64; Part::ALL.len()],
    lateness: Duration,
    /// What is left of the waiting that it may cause, once the CM has had its share.
    patience: Duration,
    /// Among the queue pairs that it has made to send again.
    longest_timeout: Duration,
}

/// What a packet would suffer, if the decision about it is taken.
#[derive(Clone, Copy)]
pub(super) struct Threat {
    pub harm: Harm,
    pub chance: f64,
    part: Part,
    /// The timeout that may have to run out.
    wait: Duration,
}

impl Mix {
    pub fn draw(draw: Draw, patience: Duration) -> Self {
        let draw = draw.and(u64::MAX - 1);
        let certain = [Part::Loss, Part::Reorder, Part::Delay][draw.and(0).up_to(2) as usize];
        let rates = Part::ALL.map(|part| {
            let draw = draw.and(1).and(part as u64);
            match part {
                _ if part != certain && !draw.chance(part.likelihood()) => 0.0,
                Part::Cm => CM_RATE,
                Part::Timing => 1.0,
                _ => RATES[draw.and(0).up_to(RATES.len() as u64 - 1) as usize],
            }
        });
        let lateness = Duration::from_micros([10, 100, 1000][draw.and(2).up_to(2) as usize]);
        Self {
            rates,
            hits: Default::default(),
            lateness,
            patience,
            longest_timeout: Duration::ZERO,
        }
    }

    pub fn has_timing(&self) -> bool {
        self.rates[Part::Timing as usize] > 0.0
    }

    /// What it may do to a packet, when requesters have had so many timeouts. The harm follows
    /// from the packet's key alone, so a decision keeps its effect when others are removed.
    pub fn threat(&self, crossing: &Crossing, draw: Draw, timeouts: u64) -> Option<Threat> {
        let (kind, draw) = (crossing.key.kind, draw.and(3));
        if let Kind::Cm(message) = kind.0 {
            return self.threat_to_cm(message, crossing.key.attempt, draw, timeouts);
        }
        let (part, chance) = self.pick(draw)?;
        let threat = |harm, wait| Some(Threat { harm, chance, part, wait });
        let Slack { retries, timeout } = crossing.slack;
        let timeout = timeout.duration();
        let lateness = self.lateness.min(timeout.unwrap_or(Duration::MAX) / SHARE_OF_TIMEOUT);
        let is_reliable = matches!(kind.0, Kind::Opcode(transport, _) if transport.is_reliable());
        let harm = match part {
            Part::Delay => return threat(delay(lateness), Duration::ZERO),
            // The ACK of a last message cannot be had again once its sender has gone.
            Part::Reorder if matches!(kind.0, Kind::Opcode(_, Operation::Ack)) => {
                return threat(Harm::Reorder { by: lateness }, Duration::ZERO);
            }
            // Nothing mends a datagram or UC, and each copy of a NAK costs a retry.
            _ if !is_reliable => return None,
            Part::Duplicate => return threat(Harm::Duplicate, Duration::ZERO),
            _ if Packets::Ack.contains(kind) => return None,
            Part::Reorder => Harm::Reorder { by: lateness },
            Part::Corrupt => Harm::Corrupt,
            _ => Harm::Loss { burst: None },
        };
        let wait = timeout?;
        let is_mended = retries >= RETRIES_NEEDED && crossing.key.attempt < 2;
        let worst = self.longest_timeout.max(wait) * (timeouts.min(MOST_TIMEOUTS) as u32 + 1);
        threat(harm, wait)
            .filter(|_| is_mended && timeouts < MOST_TIMEOUTS && worst <= self.patience)
    }

    /// One of the parts that harm RDMA's packets, in proportion to its rate, and the sum of those.
    fn pick(&self, draw: Draw) -> Option<(Part, f64)> {
        let rates = &self.rates[..Part::Cm as usize];
        let (sum, mut so_far) = (rates.iter().sum::<f64>(), 0.0);
        let index = rates.iter().position(|rate| {
            so_far += rate;
            draw.chance(so_far / sum)
        })?;
        Some((Part::ALL[index], sum))
    }

    /// Only a REQ and a REP are sure to be repeated. The sender of any other may be gone by then.
    fn threat_to_cm(
        &self,
        message: CmKind,
        attempt: u32,
        draw: Draw,
        timeouts: u64,
    ) -> Option<Threat> {
        let (harm, wait) = match draw.up_to(2) {
            0 if matches!(message, CmKind::Req | CmKind::Rep) && attempt == 0 => {
                (Harm::Loss { burst: None }, CM_RESEND)
            }
            1 => (Harm::Duplicate, Duration::ZERO),
            _ => (delay(self.lateness), Duration::ZERO),
        };
        let chance = self.rates[Part::Cm as usize];
        let spent = self.longest_timeout * (timeouts.min(MOST_TIMEOUTS) as u32 + 1);
        let is_affordable = wait.is_zero() || wait + spent <= self.patience;
        is_affordable.then_some(Threat { harm, chance, part: Part::Cm, wait })
    }

    pub fn count(&mut self, threat: &Threat) {
        self.hits[threat.part as usize] += 1;
        match threat.part {
            Part::Cm => self.patience -= threat.wait,
            _ => self.longest_timeout = self.longest_timeout.max(threat.wait),
        }
    }

    pub fn count_quirk(&mut self) {
        self.hits[Part::Timing as usize] += 1;
    }

    pub fn ingredients(&self) -> Vec<Ingredient> {
        let ingredient = |part: Part| Ingredient {
            name: part.name(),
            per_million: (part != Part::Timing).then(|| (self.rates[part as usize] * 1e6) as u32),
            by: match part {
                Part::Reorder => Some(self.lateness),
                Part::Delay => Some(self.lateness.min(LONGEST_DELAY)),
                _ => None,
            },
            hits: self.hits[part as usize],
        };
        let is_in = |part: &Part| self.rates[*part as usize] > 0.0 || self.hits[*part as usize] > 0;
        Part::ALL.into_iter().filter(is_in).map(ingredient).collect()
    }
}

fn delay(most: Duration) -> Harm {
    Harm::Delay { by: Duration::ZERO, jitter: most.min(LONGEST_DELAY) }
}
