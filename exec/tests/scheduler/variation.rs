use verbsim_exec::Clock;

use crate::rig::{alike, compile, machine_allows_replay, program, run, run_in, seeded};

replays! {
    "variation":
    identities,
    output_through_a_terminal,
    a_file_is_the_same_by_name_and_by_descriptor,
    accounts,
    addresses,
    inodes,
    a_folder_is_read_in_order_while_it_changes,
    system_v_objects,
    memory_use,
}

#[test]
fn verbsims_own_memory_is_not_shown() {
    let output = run(&["cat", "/proc/1/statm"]).passes().output;
    assert_eq!(output == "0 0 0 0 0 0 0\n", machine_allows_replay(), "{output}");
}

#[test]
fn a_run_numbers_its_own_terminals() {
    let _taken = std::fs::File::open("/dev/ptmx").unwrap();
    let output = run(&[&program("variation"), "first_terminal"]).passes().output;
    assert_eq!(output == "/dev/pts/0\n", machine_allows_replay(), "{output}");
}

#[test]
fn randomness_follows_the_seed() {
    let once = |seed| run_in(seeded(seed), Clock::Virtual, &[&program("variation"), "randomness"]);
    let (one, other) = (alike(once(1), once(1)).output, once(2).passes().output);
    assert_eq!(one.lines().count(), 5);
    assert!(one.lines().zip(other.lines()).all(|(a, b)| a != b), "{one}\n{other}");
}

#[test]
fn the_size_of_the_environment_moves_nothing() {
    let padded = |len| {
        run(&["env", &format!("PAD={}", "x".repeat(len)), &program("variation"), "addresses"])
    };
    let [short, long] = [1, 50_000].map(|len| padded(len).passes().output);
    assert_eq!(short == long, machine_allows_replay(), "{short}{long}");
}

#[test]
#[ignore = "needs a static libc"]
fn a_static_program_keeps_virtual_time() {
    let once = |case| run(&["env", "-i", &compile("variation", "-static"), case]);
    // Every run starts at 08:00 UTC on 15 January 2027.
    assert_eq!(once("sleep_and_tell_the_time").passes().output, "1800000100\n");
    alike(once("randomness"), once("randomness"));
}

#[test]
fn what_no_seed_fixes_is_a_reason_not_to_replay() {
    for script in ["head -c1 /proc/vmstat", "echo typed > /dev/ptmx"] {
        let outcome = run(&["sh", "-c", script]).succeeds();
        assert!(outcome.summary.not_replayable_because.is_some(), "{script}");
    }
}

#[test]
fn twins_do_not_meet_in_files_named_by_their_ids() {
    let folder = tempfile::tempdir().unwrap();
    let script = "cd $0 && mkdir $$ && for i in $(seq 30); do env true; done && rmdir $$";
    let once = || drop(run(&["sh", "-c", script, folder.path().to_str().unwrap()]).passes());
    std::thread::scope(|scope| drop([(); 4].map(|()| scope.spawn(once))));
}

#[test]
fn a_time_of_reading_is_never_the_real_one() {
    let folder = tempfile::tempdir().unwrap();
    let script = "cd $0; cp -p /etc/passwd copy; cat copy >/dev/null; stat -c %X copy";
    let read_at = run(&["sh", "-c", script, folder.path().to_str().unwrap()]).passes().output;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(read_at.trim().parse::<u64>().unwrap().abs_diff(now) > 60, "{read_at}");
}

#[test]
fn a_file_that_an_earlier_run_named_by_its_id_is_a_reason_not_to_replay() {
    let folder = tempfile::tempdir().unwrap();
    let once = || {
        run(&["sh", "-c", "test -e $0/job.$$ || : > $0/job.$$", folder.path().to_str().unwrap()])
    };
    once().passes();
    // Files are stamped by a coarse clock.
    std::thread::sleep(std::time::Duration::from_millis(30));
    let reason = once().succeeds().summary.not_replayable_because.unwrap();
    assert_eq!(reason.contains("which an earlier run left"), machine_allows_replay(), "{reason}");
}

#[test]
fn a_temporary_file_that_an_earlier_run_left_is_a_reason_not_to_replay() {
    for command in ["mktemp -p $0", "mktemp -d -p $0"] {
        let folder = tempfile::tempdir().unwrap();
        let once = || run(&["sh", "-c", command, folder.path().to_str().unwrap()]);
        let first = once().passes().output;
        std::thread::sleep(std::time::Duration::from_millis(30));
        let reason = once().succeeds().summary.not_replayable_because.unwrap();
        assert_eq!(reason.contains(first.trim()), machine_allows_replay(), "{reason}");
    }
}

#[test]
fn folders_that_are_there_already_are_no_such_reason() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let script = "mkdir -p $0/objects $0/results";
        run(&["sh", "-c", script, folder.path().to_str().unwrap()]).passes();
        std::thread::sleep(std::time::Duration::from_millis(30));
    }
}

#[test]
fn runs_side_by_side_take_turns_with_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let script = "cd $0 && echo $1 >note && for i in $(seq 30); do env true; done \
        && test $(cat note) = $1 && rm note";
    let path = folder.path().to_str().unwrap();
    std::thread::scope(|scope| {
        for word in ["a", "b", "c", "d"] {
            scope.spawn(move || run(&["sh", "-c", script, path, word]).passes());
        }
    });
}
