// Runs a command under a seccomp filter that refuses what Docker's default profile refuses to a
// container with no added capability.
//
//   usage: confine COMMAND [ARGUMENT...]
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
#define FAIL(error) BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | (error))
#define UNLESS(test, value, skipped) BPF_JUMP(BPF_JMP | (test), value, 0, skipped)
#define ALLOW_IF(value) UNLESS(BPF_JEQ, value, 1), ALLOW
#define REFUSE(call) UNLESS(BPF_JEQ, SYS_##call, 1), FAIL(EPERM)

#define NAMESPACES \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET)

static struct sock_filter rules[] = {
    LOAD(nr),
    REFUSE(unshare), REFUSE(setns), REFUSE(mount), REFUSE(umount2), REFUSE(pivot_root),
    REFUSE(fsopen), REFUSE(fsconfig), REFUSE(fsmount), REFUSE(fspick), REFUSE(move_mount), REFUSE(open_tree),
    REFUSE(sethostname), REFUSE(setdomainname), REFUSE(clock_settime), REFUSE(settimeofday),
    REFUSE(pidfd_getfd), REFUSE(kcmp), REFUSE(process_madvise), REFUSE(open_by_handle_at),
    REFUSE(bpf), REFUSE(perf_event_open), REFUSE(userfaultfd), REFUSE(fanotify_init),
    REFUSE(io_uring_setup), REFUSE(io_uring_enter), REFUSE(io_uring_register),
    REFUSE(get_mempolicy), REFUSE(set_mempolicy), REFUSE(mbind), REFUSE(move_pages), REFUSE(migrate_pages),
    REFUSE(add_key), REFUSE(keyctl), REFUSE(request_key), REFUSE(syslog), REFUSE(acct), REFUSE(quotactl),
    REFUSE(init_module), REFUSE(finit_module), REFUSE(delete_module), REFUSE(iopl), REFUSE(ioperm),
    REFUSE(swapon), REFUSE(swapoff), REFUSE(reboot), REFUSE(kexec_load), REFUSE(kexec_file_load),
    UNLESS(BPF_JEQ, SYS_clone3, 1), FAIL(ENOSYS),
    UNLESS(BPF_JEQ, SYS_clone, 4), LOAD(args[0]), UNLESS(BPF_JSET, NAMESPACES, 1), FAIL(EPERM), ALLOW,
    // Of personalities: plain Linux, 32-bit, an old `uname`, and the query.
    UNLESS(BPF_JEQ, SYS_personality, 12), LOAD(args[0]),
    ALLOW_IF(0), ALLOW_IF(8), ALLOW_IF(0x20000), ALLOW_IF(0x20008), ALLOW_IF(0xFFFFFFFF), FAIL(EPERM),
    ALLOW,
};

int main(int argc, char **argv) {
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (argc < 2) return fputs("usage: confine COMMAND [ARGUMENT...]\n", stderr), 2;
    if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        execvp(argv[1], argv + 1);
    return perror(argv[1]), 127;
}
