use verbsim_exec::Clock;

use crate::rig::{program, run, run_in, seeded};

replays! {
    "waits":
    clocks_move_with_each_reading,
    timeouts_are_virtual,
    rarer_timeouts_are_virtual,
    alarms_interrupt_sleeps,
    timerfds_count_expiries,
    posix_timers_bring_their_value,
    a_profiling_timer_counts_only_time_awake,
    c11_threads_keep_virtual_time,
    cancellation_runs_cleanups,
    libc_may_start_threads_of_its_own,
    a_raw_sleep_is_virtual,
    a_signal_interrupts_a_wait_that_many_others_have_followed,
    an_unread_timerfd_is_one_edge,
    a_signalfd_wakes_each_kind_of_wait,
    epoll_takes_no_signal_unless_it_may_wait,
    a_raw_read_is_woken,
    a_negative_descriptor_is_a_bad_one,
    a_long_write_is_whole,
    bytes_move_between_descriptors,
    a_stale_register_lets_no_call_escape,
    a_read_outlasts_its_descriptor,
    a_read_gets_what_comes_after_a_close,
    empty_polls_cost_what_they_would_on_a_core,
}

#[test]
fn a_script_sleeps_in_virtual_time() {
    let script = "(sleep 200; echo late) & sleep 100; echo early | cat; wait";
    let outcome = run(&["sh", "-c", script]).passes();
    assert_eq!((&*outcome.output, outcome.time.as_secs()), ("early\nlate\n", 200));
}

#[test]
fn programs_run_freely_on_the_real_clock() {
    for (source, case) in
        [("locks", "racing_threads_take_turns"), ("waits", "cancellation_runs_cleanups")]
    {
        let outcome = run_in(seeded(1), Clock::Real, &[&program(source), case]).succeeds();
        assert!(outcome.summary.not_replayable_because.unwrap().contains("real clock"));
    }
}
