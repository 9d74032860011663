//! What stands in for immediate data and RNR retries on iWARP, where a SEND that finds no receive
//! ends the connection.
//!
//! Both ends know the step, so they tell messages apart by counting: the pings come first. During
//! the stream the server sends empty *notes*. Each grants more than half of its receives, so only
//! one is ever on its way. Once the whole stream is granted, one more says that it has arrived: a
//! completion shows only that TCP has a message.

use crate::plan::Step;

/// One end's count of a step's messages.
pub struct Pacing {
    /// The pings of the step, and how many of them, or of their echoes, have arrived.
    pings: u32,
    pinged: u32,
    /// The length of the stream, and how much of it this end has sent or received.
    messages: u32,
    streamed: u32,
    /// The server's receives.
    window: u32,
    /// How much of the stream the client may have sent.
    granted: u32,
    is_confirmed: bool,
}

impl Pacing {
    pub fn new(step: &Step, window: u32) -> Self {
        let (pings, messages) = (step.pings(), step.messages);
        let granted = window.min(messages);
        Self { pings, pinged: 0, messages, streamed: 0, window, granted, is_confirmed: false }
    }

    /// Gives the number of a message that has arrived, if it is a ping or an echo.
    pub fn number(&mut self) -> Option<u32> {
        (self.pinged < self.pings).then(|| {
            self.pinged += 1;
            self.pinged
        })
    }

    /// Counts a message of the stream.
    pub fn count_message(&mut self) {
        self.streamed = self.streamed.saturating_add(1);
    }

    /// Counts a note.
    pub fn count_note(&mut self) {
        self.is_confirmed = self.granted == self.messages;
        self.granted = self.granted.saturating_add(self.grant()).min(self.messages);
    }

    /// How many more messages the client may send.
    pub fn credits(&self) -> u32 {
        self.granted.saturating_sub(self.streamed)
    }

    /// Whether the server should send a note now.
    pub fn owes_note(&self) -> bool {
        match self.granted == self.messages {
            true => self.credits() == 0 && !self.is_confirmed,
            false => self.window - self.credits() >= self.grant(),
        }
    }

    /// Whether the server has said that it has the whole stream.
    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    fn grant(&self) -> u32 {
        self.window / 2 + 1
    }
}

#[cfg(test)]
mod tests {
    use verbsim_verbs::Mtu;

    use super::*;
    use crate::{Operation, Plan};

    /// The client sends all that it may, and the server answers as early as it can.
    #[test]
    fn nothing_is_sent_without_a_receive_and_the_last_note_confirms() {
        for (window, messages) in (1..10).flat_map(|w| (1..40).map(move |m| (w, m))) {
            let plan = Plan { messages: Some(messages), ..Plan::new(Operation::Send) };
            let step = plan.steps(Mtu::Mtu4096).unwrap()[0];
            let (mut client, mut server) = (Pacing::new(&step, window), Pacing::new(&step, window));
            let (mut sent, mut received) = (0, 0);
            while !client.is_confirmed() {
                while client.credits() > 0 {
                    client.count_message();
                    sent += 1;
                }
                assert!(sent - received <= window);
                while !server.owes_note() {
                    assert!(received < sent, "both ends wait");
                    server.count_message();
                    received += 1;
                }
                server.count_note();
                let ahead = Pacing { streamed: sent, ..server };
                assert!(!ahead.owes_note(), "two notes at once");
                client.count_note();
            }
            assert_eq!((sent, received), (messages, messages));
        }
    }
}
