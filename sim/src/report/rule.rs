//! The rules, each with what it means on hardware and its usual fix.

use std::str::FromStr;

use super::SimError;

verbsim_abi::named! {
    /// How sure a [`Finding`](crate::Finding) is.
    #[non_exhaustive]
    pub enum Severity {
        /// The program is at risk. It fails only a [strict](crate::SimBuilder::strict) run.
        Warning = "warning",
        /// The program is wrong under the verbs contract. It fails the run.
        Error = "error",
    }
}

macro_rules! rules {
    ($($rule:ident $name:literal $severity:ident $what:literal $hardware:literal $fix:literal;)*) => {
        verbsim_abi::named! {
            /// A kind of mistake that the checker looks for. It parses from its [name](Self::name),
            /// such as `cq_overrun`.
            ///
            /// # What the rules look at
            ///
            /// - **A refusal that the program handles** is no finding. A path that every driver
            ///   refuses (`bad_address`, `stale_address`) and a post to a full queue
            ///   (`nothing_signaled`) are reported only if the process fails, or the run hangs,
            ///   before that process has posted a request or made a path. `post_before_rts` is
            ///   reported at once, since some drivers give the program no refusal to handle.
            /// - **Changed buffers** are found by digests of every byte, at the post and later. A
            ///   destination is judged when a message fills it, unless other requests write there
            ///   too; the last 256 bytes of a long one count only if the message fills them.
            ///   perftest and the pingpongs change and overlap buffers on purpose.
            /// - **Freed buffers** are seen at `free` and `realloc`, on simulated time, in a block
            ///   that holds or nearly begins with a region. A freed source gives `buffer_changed`.
            ///   An allocator that is linked into the program is not seen, nor is a buffer that is
            ///   freed before its post, or between its message and the poll.
            /// - **Destroyed objects** of an unmodified program are kept, the last 4,096 of them,
            ///   and a call on one gives `EINVAL`.
            /// - **Posts in ERR** are reported when more than 8 have each followed the poll of a
            ///   flush, so a drain passes.
            /// - **A stale CM event** is one whose connection ended before the program made its
            ///   latest id. It is reported if that id is then ended within 3 ms, with no post or
            ///   poll between, while the old one lives.
            /// - **Overlaps** are between the longest entries of two requests, under one lkey.
            ///   Receives may share a place for headers.
            /// - **Unmapped memory** is reported when the adapter needs pages that no program can
            ///   still see, even if something else has been mapped at their address.
            /// - **Deregistered memory** is reported when the adapter needs it. Receives that
            ///   nothing consumes, and the work of a QP that has failed or whose peer has left,
            ///   need nothing.
            /// - **A CQ's size** is compared with the slots of its queues from RTR on. An SRQ
            ///   counts once, and a receive queue only once a receive is posted to it. If the entry
            ///   that overruns a CQ is a flush, the finding is `cq_too_small`.
            /// - **Wake-ups** are judged for a CQ that has ever been armed, or for all of a
            ///   channel's if none has. So a CQ that is only polled may share a channel, as may one
            ///   that is armed for solicited completions. A wait with a deadline never gives
            ///   `lost_wakeup`. The pingpongs with `-e` poll once for each event, so the
            ///   `short_poll` timing can hang them, and that is reported.
            /// - **Other threads** may poll, arm or acknowledge for one that hangs. While one of
            ///   them runs or waits with a deadline, there is no `lost_wakeup`. While one waits for
            ///   something else, such as a socket, a lock or another channel, entries left in the
            ///   CQ give `late_wakeup`. `blocked_destroy` is left out while one works, waits with a
            ///   deadline, or is in a system call.
            /// - **Ends** are compared while each points at the other, and both have been connected
            ///   equally often, in all and to each other. A peer that is gone, has reconnected or
            ///   has restarted gives a cause and no finding. So a mismatch between a reused QP and
            ///   a new one is missed.
            /// - **A Q_Key** that the receiver has had before, or takes later, gives a cause and no
            ///   finding.
            /// - **A path MTU** that rdma_cm chose is not the program's mistake. If it is too
            ///   large, the drops have a cause.
            /// - **An address** is stale if a path is made from it more than 10 ms after it
            ///   changed; for a LID, only if no program on its host has queried the port since. The
            ///   10 ms start again when that host has been paused or descheduled, and a host that
            ///   has crashed is not judged. Paths that already existed just break, with a cause. So
            ///   does a DLID that no port has, at an end that only answers.
            /// - **An accept** with no receive is reported once a receive is posted or a message
            ///   finds none, unless the QP has sent something first. So one-sided programs and
            ///   servers that speak first pass.
            /// - **Multicast** is judged by a port's whole run: a datagram passed it by, and it
            ///   never took the missing step. After a lost join, the first 2 ms do not count.
            /// - **Leaks** are not reported for a program that crashed, was killed, or had a
            ///   destroy failed by a fault.
            /// - **An idle fabric** is judged by the whole run, and only unmodified programs count
            ///   as having opened a device. Listing devices is no opening. Packets within one host
            ///   are no traffic, and nor are TCP and UDP. One packet for another host is enough,
            ///   even if it is lost. A library that could not be loaded opens no device, and is
            ///   named under `unsupported_calls` instead. A search for safety ignores the warning
            ///   in a run where a fault fired.
            #[non_exhaustive]
            pub enum Rule { $(#[doc = $what] $rule = $name,)* }
        }

        impl Rule {
            /// The severity of its findings.
            pub const fn severity(self) -> Severity {
                match self { $(Self::$rule => Severity::$severity,)* }
            }

            /// What hardware does about it.
            pub const fn on_hardware(self) -> &'static str {
                match self { $(Self::$rule => $hardware,)* }
            }

            /// The usual fix.
            pub const fn fix(self) -> &'static str {
                match self { $(Self::$rule => $fix,)* }
            }
        }
    };
}

rules! {
    BufferChanged "buffer_changed" Warning
        "The source of a SEND or WRITE changed between its post and its completion."
        "The adapter reads the buffer when it sends or resends, so the peer may get either version, or a mix."
        "Leave the buffer alone until the request, or a later one of its queue, completes; or send it inline.";
    BuffersOverlap "buffers_overlap" Warning
        "Two receives or READs in flight write to the same bytes."
        "The later message overwrites the earlier, perhaps before the program has read it."
        "Give each request in flight a buffer of its own.";
    MemoryUnmapped "memory_unmapped" Error
        "A request needed registered memory that the process had unmapped or replaced."
        "The adapter goes on using the old pages, which the process no longer sees. No error is reported."
        "Deregister a region before freeing it, and invalidate any registration cache.";
    MemoryDeregistered "memory_deregistered" Error
        "A region was deregistered while a request still needed it."
        "The request fails with a local protection error, unless it wins the race."
        "Wait for the request's completion, or fail or destroy its QP, before deregistering.";
    BadLocalKey "bad_local_key" Error
        "An lkey was refused: unknown, stale, of another PD or device, out of bounds, or without permission."
        "The post succeeds. The request then fails with a local protection error, and its QP stops."
        "Use the lkey of a live region of the QP's PD that covers the buffer, with LOCAL_WRITE if the adapter writes to it.";
    BadRemoteKey "bad_remote_key" Warning
        "An rkey was refused, for one of the same reasons. It may have been revoked on purpose."
        "On RC the request fails with a remote error, and both QPs go to ERR. On UC it is dropped."
        "Send the peer the current rkey and address, and grant the access on both the region and the QP.";
    CqOverrun "cq_overrun" Error
        "A completion found its CQ full."
        "The completion is lost, the CQ raises CQ_ERR, and every QP that uses it fails."
        "Make the CQ as large as all the queues that complete on it, or poll before posting more.";
    NothingSignaled "nothing_signaled" Error
        "A post was refused because no request in the full send queue is signaled."
        "Slots come back only when a completion is polled, so every later post fails with ENOMEM."
        "Signal at least one request in every max_send_wr, and poll its completion.";
    PostBeforeRts "post_before_rts" Error
        "A send was posted to a QP that had not reached RTS, or a receive to one in RESET."
        "Some drivers refuse the post, and others accept it and lose the request."
        "Post receives from INIT on, and sends once the QP is in RTS or the connection is established.";
    CqTooSmall "cq_too_small" Warning
        "A CQ is smaller than its queues can fill."
        "It overruns if the program is slow to poll. Drivers that round the size up can hide this."
        "Make the CQ as large as all the queues that complete on it.";
    LostWakeup "lost_wakeup" Error
        "The run hangs with a program asleep on a channel whose CQ holds entries, or is not armed."
        "Arming is one-shot and fires only for a new entry, so no event comes."
        "After each event, arm the CQ and then poll it until it is empty, before sleeping again.";
    LateWakeup "late_wakeup" Warning
        "A program slept on a channel whose CQ held entries that no event announced, and something else woke it or still could."
        "The entries wait for the next event or timeout. The last message of an exchange waits for ever."
        "After each event, arm the CQ and then poll it until it is empty, before sleeping again.";
    BlockedDestroy "blocked_destroy" Error
        "The run hangs in a destroy, on events that were fetched and not acknowledged exactly once."
        "The call blocks until every fetched CQ, asynchronous or CM event of the object is acknowledged."
        "Acknowledge each event that was fetched before destroying its object.";
    MismatchedEnds "mismatched_ends" Error
        "Traffic failed because the two ends disagree on path MTU, PSN, QPN, Q_Key or READ depth."
        "RC fails with retries exceeded or an invalid request. UC and UD drop the message in silence."
        "Exchange the value when connecting, and set each end from what the other sent.";
    EndsDisagree "ends_disagree" Warning
        "The two ends disagree on path MTU, PSN or READ depth, and no harm has come of it yet."
        "The connection works until a message is long enough, or enough READs are in flight."
        "Exchange the value when connecting, and set each end from what the other sent.";
    PathMtuTooLarge "path_mtu_too_large" Error
        "A QP's path MTU is above the MTU of a port on its path."
        "Some drivers refuse the modify. With others, short messages pass and long ones vanish."
        "Use the smaller of the two ports' active_mtu.";
    BadAddress "bad_address" Error
        "A path leads nowhere: DLID 0 or an unknown one on InfiniBand, no GRH or an unroutable GID on RoCE."
        "On InfiniBand the packets vanish. On RoCE the modify or create_ah fails."
        "Address the peer by its LID on InfiniBand, and on RoCE by a GID of the same family as sgid_index.";
    StaleAddress "stale_address" Error
        "A path was made from a LID or GID index that had changed before."
        "The packets vanish, or the modify or create_ah fails."
        "On LID_CHANGE or GID_CHANGE, query the port again and tell the peers.";
    AcceptWithoutReceive "accept_without_receive" Warning
        "A connection was accepted with no receive posted, though it expects a message."
        "The first message can arrive before ESTABLISHED. It then meets an RNR NAK, and stalls or fails."
        "Post receives before accepting.";
    RnrStall "rnr_stall" Warning
        "A message found no receive, and the default RNR timer stalled its sender for 655 ms."
        "A min_rnr_timer of 0, which rdma_cm sets, is the longest wait and not the shortest."
        "Keep receives posted ahead of the sender, with credits if need be, or set a shorter min_rnr_timer.";
    NoRoomForGrh "no_room_for_grh" Error
        "A datagram's receive buffer had no room for the 40 bytes that precede the payload."
        "The datagram is dropped, or the receive fails with a local length error."
        "Post UD receives of 40 bytes plus the largest message, and read the payload from offset 40; or send less.";
    DatagramTooLarge "datagram_too_large" Error
        "A datagram was longer than its port's MTU."
        "The send fails with a local length error. Soft-RoCE reports success and sends nothing."
        "Cut messages at the port's active_mtu.";
    JoinedNotAttached "joined_not_attached" Warning
        "A multicast reached a port that had joined its group, where no QP was ever attached to it."
        "The port drops the group's datagrams."
        "Attach the QP to the group. rdma_cm does so for an id's own QP when MULTICAST_JOIN is fetched.";
    AttachedNotJoined "attached_not_joined" Warning
        "A multicast passed by a QP that is attached to its group, because its port never joined."
        "The switch sends the port nothing, so the QP hears only its own host."
        "Join the group as a full member, with rdma_join_multicast or through the subnet administrator.";
    NoRejoin "no_rejoin" Warning
        "A multicast join was lost to a subnet manager restart or a port event, and was not made again."
        "The group's datagrams stop arriving. Nothing joins again by itself."
        "On MULTICAST_ERROR or CLIENT_REREGISTER, leave the group, join it again, and make a new address handle.";
    Leak "leak" Warning
        "A program ended, or closed its device, with objects alive."
        "The kernel frees them at exit. A process that lives on runs out of them, or of pinned memory."
        "Destroy each object, children before parents, and check what the destroy returns.";
    IdleFabric "idle_fabric" Warning
        "Programs on several hosts opened a device, and no RDMA packet left any host."
        "The programs fall back to TCP or shared memory and pass, with none of their RDMA code tested."
        "Find out why they passed the device over, and select it, as with UCX_TLS or FI_PROVIDER.";
    UseAfterDestroy "use_after_destroy" Error
        "A call was given an object that the program had destroyed, or destroyed one twice."
        "The library has freed the object, so the call crashes, corrupts the heap, or acts on another object."
        "Stop the threads that use an object before destroying it, and clear every pointer to it.";
    AhDestroyed "ah_destroyed" Warning
        "An address handle was destroyed before the completion of a send that used it was polled."
        "Some adapters read the address only when they send, and then the datagram fails or goes astray."
        "Keep the address handle until the send, or a later one of its queue, has completed.";
    BufferFreed "buffer_freed" Error
        "The adapter filled the buffer of a receive or READ after the program had freed it."
        "The message overwrites whatever the allocator has put there since. No error is reported."
        "Wait for the request's completion, or destroy its QP, before freeing its buffer.";
    DestinationChanged "destination_changed" Warning
        "The CPU wrote to the destination of a receive or READ between its post and its completion."
        "The adapter's bytes and the CPU's overwrite each other, in either order."
        "Leave the buffer alone until the request completes, even if the program has given up on it.";
    PostInError "post_in_error" Warning
        "A program kept posting to a QP in ERR, though it polled the flushes."
        "Every request is flushed. ERR lasts until the QP is reset, whatever becomes of the link."
        "At the first failed completion, stop posting; then reset or replace the QP, and connect again.";
    OrphanedCompletions "orphaned_completions" Warning
        "A QP was destroyed with completions unpolled, and its CQ stayed in use."
        "mlx5 removes them, so their requests never complete. Soft-RoCE returns them, with a stale wr_id."
        "Move the QP to ERR, and poll the completions of all its requests before destroying it.";
    StaleCmEvent "stale_cm_event" Warning
        "A program ended a healthy connection just after it fetched an event of an earlier one to that peer."
        "DISCONNECTED and TIMEWAIT_EXIT can come long after their connection has been replaced."
        "Act on the event's own id, or destroy the old id before connecting again.";
    WithheldPage "withheld_page" Warning
        "A forked child touched a page that it lacks, because its parent had registered bytes of it."
        "After ibv_fork_init, rdma-core 44 keeps each such page from children, which get SIGSEGV there."
        "Give registered memory whole pages of its own, and leave it alone in the child.";
}

impl FromStr for Rule {
    type Err = SimError;

    fn from_str(name: &str) -> Result<Self, SimError> {
        let found = Self::ALL.iter().copied().find(|rule| rule.name() == name);
        found.ok_or_else(|| SimError::Config(format!("no rule is called \"{name}\"")))
    }
}
