//! Clients that put and get at random, and the check that what they saw is linearizable.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use todc_utils::specifications::register::{RegisterOperation, RegisterSpecification};
use todc_utils::{Action, WGLChecker};
use verbsim::Instant;
use verbsim::aio::Runtime;

use crate::client::Client;
use crate::store::{Cluster, KEYS, MAX_VALUE, Result};

pub const CLIENTS: u8 = 3;
const OPERATIONS: u8 = 24;
const BURST: u8 = 8;
/// In nanoseconds.
const BEAT: u64 = 2_000_000;

type Step = Action<RegisterOperation<Vec<u8>>>;

/// Each call and return, in the order that they happened, with its key and its client.
#[derive(Clone, Default)]
pub struct History(Arc<Mutex<Vec<(u8, usize, Step)>>>);

impl History {
    /// Runs one client: bursts of operations and, once any crash has been noticed, a get of each key.
    pub async fn play(self, rt: Runtime, cluster: Cluster, id: u8) -> Result {
        use RegisterOperation::{Read, Write};
        let mut client = Client::new(&rt, &cluster, id)?;
        let note = |key, step| self.0.lock().unwrap().push((key, id.into(), step));
        for turn in 0..OPERATIONS + KEYS {
            // So that they meet, clients start their bursts on a beat, and most go to the first key.
            if turn % BURST == 0 {
                rt.sleep_until(Instant::from_nanos(rt.now().as_nanos().next_multiple_of(BEAT)))
                    .await;
            }
            let key = match turn.checked_sub(OPERATIONS) {
                Some(key) => key,
                None => (rt.random_below(2) * rt.random_below(KEYS.into())) as u8,
            };
            if turn == OPERATIONS {
                rt.sleep(Duration::from_secs(3)).await;
            }
            if turn < OPERATIONS && rt.random_below(3) == 0 {
                let value = vec![1 + id * OPERATIONS + turn; MAX_VALUE];
                note(key, Action::Call(Write(value.clone())));
                client.put(key, value.clone()).await;
                note(key, Action::Response(Write(value)));
            } else {
                note(key, Action::Call(Read(None)));
                let value = client.get(key).await;
                note(key, Action::Response(Read(Some(value))));
            }
        }
        Ok(())
    }

    /// Gives how many operations it has checked. Each key is a register of its own.
    pub fn check(&self) -> std::result::Result<usize, String> {
        let all = self.0.lock().unwrap();
        for key in 0..KEYS {
            let steps = all.iter().filter(|it| it.0 == key).map(|it| (it.1, it.2.clone()));
            let history = todc_utils::History::from_actions(steps.collect());
            if !WGLChecker::<RegisterSpecification<Vec<u8>>>::is_linearizable(history) {
                return Err(format!("the history of key {key} is not linearizable"));
            }
        }
        Ok(all.len() / 2)
    }
}
