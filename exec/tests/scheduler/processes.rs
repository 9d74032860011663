use verbsim_exec::Status;

use crate::rig::{compile, program, run};

replays! {
    "processes":
    children_start_in_every_way,
    the_programs_own_fault_handler_runs,
    signals_by_number_take_effect_at_once,
    the_first_thread_takes_its_process_signal,
    a_restarted_call_goes_on_waiting,
    a_named_pipe_waits_for_its_other_end,
    a_file_lock_waits_for_its_holder,
    io_uring_is_absent,
}

#[test]
fn threads_may_end_or_replace_their_process() {
    for (case, output) in [
        ("a_process_outlives_its_first_thread", "outlived\n"),
        ("any_thread_may_exec", "replaced\n"),
    ] {
        assert_eq!(run(&[&program("processes"), case]).passes().output, output);
    }
}

#[test]
fn a_crash_is_the_programs_own() {
    assert_eq!(
        run(&[&program("processes"), "crash"]).status,
        Some(Status::Signalled(libc::SIGSEGV))
    );
}

#[test]
fn a_crash_while_threads_are_traced_ends_their_process() {
    let status = run(&[&program("processes"), "crash_while_traced"]).status;
    assert_eq!(status, Some(Status::Signalled(libc::SIGILL)));
}

#[test]
fn the_kernel_may_kill_a_process_while_its_threads_are_traced() {
    let status = run(&[&program("processes"), "killed_while_traced"]).status;
    assert_eq!(status, Some(Status::Signalled(libc::SIGKILL)));
}

#[test]
fn a_stopped_process_sees_its_timeout_when_it_continues() {
    let script = "sleep 1 & sleep 0.1; kill -STOP $!; sleep 20; kill -CONT $!; wait";
    assert_eq!(run(&["sh", "-c", script]).passes().time.as_secs(), 20);
}

#[test]
fn many_short_children_take_next_to_no_time() {
    let outcome = run(&["sh", "-c", "for i in $(seq 60); do env true; done"]).passes();
    assert!(outcome.time.as_millis() < 100, "{outcome:#?}");
}

#[test]
fn a_child_keeps_its_device_whatever_its_environment() {
    for setting in ["-i", "LD_PRELOAD=", "LD_PRELOAD=libm.so.6"] {
        run(&["env", setting, &program("processes"), "list_devices"]).passes();
    }
}

#[test]
#[ignore = "needs gcc's sanitizers"]
fn sanitized_programs_make_calls() {
    for sanitizer in ["-fsanitize=address", "-fsanitize=thread"] {
        run(&[&compile("processes", sanitizer), "list_devices"]).succeeds();
    }
}
