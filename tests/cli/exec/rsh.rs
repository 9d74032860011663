//! `verbsim rsh`.

use crate::fixture::{Output, Sandbox};

fn script(text: &str) -> Output {
    Sandbox::new().verbsim(&["exec", "--hosts", "3", "--", "sh", "-c", text])
}

#[track_caller]
fn prints(text: &str, expected: &str) {
    let output = script(text).exits(0);
    assert!(output.stdout.starts_with(expected), "{output:?}");
}

#[test]
fn a_shell_on_the_host_gets_the_words_and_the_input_and_gives_its_status() {
    let text =
        "echo in | verbsim rsh host2 echo '$(hostname)' '$(cat);' exit 7; echo $? $(hostname)";
    prints(text, "host2 in\n7 host1\n");
}

#[test]
fn a_launchers_options_are_ignored() {
    prints("verbsim rsh -x -o BatchMode=yes -p22 me@host3 -l root hostname -s", "host3\n");
}

#[test]
fn a_host_goes_by_its_address_too_and_can_start_another() {
    prints(
        "verbsim rsh 127.1.0.2 'verbsim rsh localhost hostname; verbsim rsh host3 hostname'",
        "host2\nhost3\n",
    );
}

#[test]
fn input_is_the_script_if_there_is_no_command_and_can_be_kept_back() {
    prints("echo hostname | verbsim rsh host2", "host2\n");
    let hosts =
        "printf 'host2\\nhost3\\n' | while read h; do verbsim rsh -n $h 'cat; hostname'; done";
    prints(hosts, "host2\nhost3\n");
}

#[test]
fn a_link_called_ssh_does_the_same() {
    prints("ln -s $(command -v verbsim) bin/ssh && ssh -x host2 hostname", "host2\n");
}

#[test]
fn its_own_failures_have_the_status_of_ssh() {
    let says = |output: Output, complaint| {
        assert!(output.stderr.contains(complaint), "{output:?}");
        output.exits(255);
    };
    says(script("verbsim rsh host9 true"), "no host \"host9\"; the run has host1, host2, host3");
    says(script("verbsim fault 'crash host=host2'; verbsim rsh host2 true"), "host2 has crashed");
    says(Sandbox::new().verbsim(&["rsh", "host2", "true"]), "only inside a run");
}
