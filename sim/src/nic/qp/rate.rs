//! DCQCN's reaction point: the rate of a queue pair that has had a CNP. Its timers are not set, but
//! caught up with whenever the rate matters.

use std::time::Duration;

use verbsim_verbs::Instant;

use crate::Dcqcn;
use crate::clock::After;

/// What α is a fraction of.
const ONE: u64 = 1 << 24;
/// The rises after a cut that only close in on the target. As many then add the small step to it.
const FAST_RECOVERY: u32 = 5;

pub(super) struct Rate {
    current: u64,
    target: u64,
    alpha: u64,
    /// The rises since the last cut.
    rises: u32,
    next_decay: Instant,
    next_rise: Instant,
    /// The earliest that the next packet may go.
    pub next_send: Instant,
}

impl Rate {
    /// Of a queue pair that has so far sent at its link's rate.
    pub fn new(line: u64) -> Self {
        let (next_decay, next_rise, next_send) = (Instant::MAX, Instant::MAX, Instant::ZERO);
        Self { current: line, target: line, alpha: ONE, rises: 0, next_decay, next_rise, next_send }
    }

    pub fn on_cnp(&mut self, config: &Dcqcn, line: u64, now: Instant) {
        self.catch_up(config, line, now);
        let cut = (u128::from(self.current) * u128::from(self.alpha) / u128::from(2 * ONE)) as u64;
        (self.target, self.rises) = (self.current, 0);
        self.current = (self.current - cut).max(config.min_rate.min(line));
        self.alpha += scaled(ONE - self.alpha, config.g);
        (self.next_decay, self.next_rise) =
            (now + config.alpha_interval, now + config.increase_interval);
    }

    pub fn on_sent(&mut self, config: &Dcqcn, line: u64, now: Instant, bytes: u64) {
        self.catch_up(config, line, now);
        let time =
            u128::from(bytes) * 8 * Duration::from_secs(1).as_nanos() / u128::from(self.current);
        self.next_send = self.next_send.max(now).after(time as u64);
    }

    fn catch_up(&mut self, config: &Dcqcn, line: u64, now: Instant) {
        while self.next_decay <= now && self.alpha > 0 {
            self.alpha -= scaled(self.alpha, config.g);
            self.next_decay += config.alpha_interval;
        }
        while self.next_rise <= now && self.current < line {
            self.rises += 1;
            let step = match (self.rises - 1) / FAST_RECOVERY {
                0 => 0,
                1 => config.additive_step,
                _ => config.hyper_step,
            };
            self.target = self.target.saturating_add(step).min(line);
            self.current = self.target - self.target.saturating_sub(self.current) / 2;
            self.next_rise += config.increase_interval;
        }
    }
}

/// Rounded up, so that α gets all the way to 0 and to 1.
fn scaled(value: u64, gain: f64) -> u64 {
    (value * (gain * ONE as f64) as u64).div_ceil(ONE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: u64 = 40_000_000_000;

    /// The paper's equations 1 to 4, worked by hand.
    #[test]
    fn it_cuts_by_half_of_alpha_and_recovers_halfway_to_its_target() {
        let (config, mut rate) = (Dcqcn::default(), Rate::new(LINE));
        let after = |rounds| Instant::ZERO + config.increase_interval * rounds;
        rate.on_cnp(&config, LINE, Instant::ZERO);
        rate.on_cnp(&config, LINE, Instant::ZERO);
        assert_eq!((rate.current, rate.target), (LINE / 4, LINE / 2));
        rate.catch_up(&config, LINE, after(5));
        assert_eq!((rate.current, rate.target), (LINE / 2 - LINE / 4 / 32, LINE / 2));
        rate.catch_up(&config, LINE, after(11));
        assert_eq!(rate.target, LINE / 2 + 5 * config.additive_step + config.hyper_step);

        let (before, alpha) = (rate.current as f64, (255.0f64 / 256.0).powi(11));
        rate.on_cnp(&config, LINE, after(11));
        assert!((rate.current as f64 / before - (1.0 - alpha / 2.0)).abs() < 1e-5);
        rate.catch_up(&config, LINE, after(1_000_000));
        assert_eq!((rate.current, rate.alpha), (LINE, 0));
    }
}
