//! What each host has to itself.

use std::fs;

use crate::fixture::{LINK_LAYERS, Sandbox};

/// What a script prints, on the first of two hosts.
fn printed(sandbox: &Sandbox, options: &[&str], script: &str) -> Vec<String> {
    let script = format!("exec >printed; {script}");
    sandbox.exec(&[&["--hosts=2"], options, &["--", "sh", "-ec", &script]].concat()).passes();
    sandbox.read("printed").lines().map(String::from).collect()
}

#[test]
fn each_host_is_a_machine_of_its_own() {
    let sandbox = Sandbox::new();
    for file in ["/proc/sys/kernel/random/boot_id", "/etc/machine-id", "/etc/hostname"] {
        let script = format!("for n in 1 1 2; do verbsim on host$n -- cat {file}; done");
        let lines = printed(&sandbox, &[], &script);
        assert!(lines[0] == lines[1] && lines[0] != lines[2], "{file}: {lines:?}");
    }
}

#[test]
fn shared_memory_is_a_hosts_own_and_ends_with_the_run() {
    let sandbox = Sandbox::new();
    let script = "cd /dev/shm; echo kept > made-in-a-run; pwd -P; ls; cat /dev/shm/*
        cd /; verbsim on host2 -- ls -A /dev/shm";
    assert_eq!(printed(&sandbox, &[], script), ["/dev/shm", "made-in-a-run", "kept"]);
    assert!(!fs::exists("/dev/shm/made-in-a-run").unwrap());
    assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_restart_gives_a_new_boot_id_and_empty_shared_memory() {
    let look = "verbsim on host2 -- sh -c 'cat /proc/sys/kernel/random/boot_id /etc/machine-id
        echo [$(ls /dev/shm)]; touch /dev/shm/old'";
    let crash = ["--fault", "crash host=host2 at=1s restart_after=1s"];
    let lines = printed(&Sandbox::new(), &crash, &format!("{look}; {look}; sleep 3; {look}"));
    let [first, second, restarted] = [0, 3, 6].map(|start| &lines[start..start + 3]);
    assert_eq!([&first[2], &second[2], &restarted[2]], ["[]", "[old]", "[]"]);
    assert!(first[..2] == second[..2] && restarted[0] != first[0] && restarted[1] == first[1]);
}

#[test]
fn sysfs_follows_the_port() {
    let script = "cd /sys/class/infiniband; ls; cd verbsim0/ports/1; cat rate link_layer state
        verbsim fault 'link_down host=host1' >&2; sleep 0.001; cat state ../../device/net/*/operstate
        realpath /sys/class/infiniband/verbsim0/device/infiniband_verbs/uverbs0/ibdev | xargs cat
        test -c /dev/infiniband/uverbs0; ! (echo 1 > state) 2>/dev/null || echo written";
    for (layer, name) in LINK_LAYERS.into_iter().zip(["InfiniBand", "Ethernet"]) {
        let expected =
            ["verbsim0", "100 Gb/sec (4X EDR)", name, "4: ACTIVE", "1: DOWN", "down", "verbsim0"];
        assert_eq!(printed(&Sandbox::new(), &["--link-layer", layer], script), expected);
    }
}

#[test]
#[ignore = "needs python3"]
fn a_system_v_key_is_a_hosts_own() {
    let get = |flags| {
        format!("python3 -c 'import ctypes; print(ctypes.CDLL(None).msgget(77, {flags}) >= 0)'")
    };
    let script = format!("{}; {1}; verbsim on host2 -- {1}", get(0o1600), get(0));
    assert_eq!(printed(&Sandbox::new(), &[], &script), ["True", "True", "False"]);
}

#[test]
fn no_link_leads_round_a_hosts_shared_memory() {
    let script = "ln -s /dev/shm scratch; ln -s /dev/shm/linked-in-a-run file; echo kept > file
        ln -s /dev/shm/linked-in-a-run scratch/again; cat /dev/shm/again ./scratch/../shm/again
        mkdir folder; cp -a folder /dev/shm; rm file; echo $(ls scratch/)
        verbsim on host2 -- ls -A scratch/";
    assert_eq!(
        printed(&Sandbox::new(), &[], script),
        ["kept", "kept", "again folder linked-in-a-run"]
    );
    assert!(!fs::exists("/dev/shm/linked-in-a-run").unwrap());
}

#[test]
fn programs_that_look_names_up_for_themselves_find_the_hosts() {
    assert_eq!(
        printed(&Sandbox::new(), &[], "grep -m 1 -w host2 /etc/hosts"),
        ["127.1.0.2\thost2"]
    );
}

#[test]
#[ignore = "needs python3 and iproute2"]
fn sockets_are_a_hosts_own_and_keep_to_its_link() {
    let sandbox = Sandbox::new();
    let program = "from socket import *
import subprocess, time
local = socket(AF_UNIX); local.bind('/dev/shm/socket'); local.listen()
socket(AF_UNIX).connect('/dev/shm/socket')
server = create_server(('', 8081))
print(len(subprocess.check_output(['ss', '-Hltn']).splitlines()))
out, began = socket(type=SOCK_DGRAM), time.time()
for _ in range(500): out.sendto(bytes(10000), ('host2', 9))
print(round(time.time() - began))";
    sandbox.write("sockets.py", program);
    // 5 MB take 4 s at that rate.
    assert_eq!(printed(&sandbox, &["--bandwidth=10Mbps"], "python3 sockets.py"), ["1", "4"]);
}

#[test]
#[ignore = "needs python3"]
fn a_message_queue_is_a_hosts_own() {
    let sandbox = Sandbox::new();
    let program = "import ctypes, sys
print(ctypes.CDLL(None).mq_open(b'/made-in-a-run', int(sys.argv[1]), 0o600, None) >= 0)";
    sandbox.write("mq.py", program);
    let script = "python3 mq.py 64; python3 mq.py 0; verbsim on host2 -- python3 mq.py 0";
    assert_eq!(printed(&sandbox, &[], script), ["True", "True", "False"]);
    assert_eq!(printed(&sandbox, &[], "python3 mq.py 0"), ["False"]);
}

#[test]
fn free_space_does_not_vary() {
    let script = "stat -fc '%a %d' .; head -c 1000000 /dev/zero >big; stat -fc '%a %d' .";
    let lines = printed(&Sandbox::new(), &[], script);
    assert_eq!(lines[0], lines[1]);
}
