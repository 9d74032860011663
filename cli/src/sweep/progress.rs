//! Showing on standard error how far a search is.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use verbsim_scenarios::search::{Progress, Stage};

use crate::exit;

/// Where there is no terminal, as in a batch job's log, a line is written this often.
const LOG_EVERY: Duration = Duration::from_secs(30);

const TEMPLATE: &str = "{prefix} {wide_bar} {human_pos}/{human_len}, {msg}, {eta} left";

pub struct Meter {
    bar: ProgressBar,
    logged: Mutex<Instant>,
}

impl Meter {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(TEMPLATE);
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: ProgressBar::new(0).with_style(style), logged: Mutex::new(Instant::now()) }
    }

    pub fn show(&self, Progress { stage, done, total, failed, .. }: Progress) {
        let doing = || match stage {
            Stage::Sweeping => "sweeping".into(),
            Stage::Exploring(depth) => format!("exploring depth {depth}"),
            Stage::Shrinking => "shrinking".into(),
        };
        if self.bar.is_hidden() {
            let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
            if logged.elapsed() >= LOG_EVERY {
                *logged = Instant::now();
                exit::note(&format!("{}: {done} of {total}, {failed} failed", doing()));
            }
            return;
        }
        if done == 0 {
            self.bar.set_length(total);
            self.bar.set_prefix(doing());
            self.bar.reset();
        }
        self.bar.set_message(format!("{failed} failed"));
        self.bar.set_position(done);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
