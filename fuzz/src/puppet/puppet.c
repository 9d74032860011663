// Makes the system calls that a script lists, and prints a digest of their results.
// Usage: puppet SCRIPT ACTOR. The layout and the special numbers are those of script.rs.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MUST(holds) ((holds) ? (void)0 : (dprintf(2, "puppet: %s: %m\n", #holds), _exit(1)))
#define IMAGE ((char *)0x10000000)
#define AREA 0x40000
#define OWN 0x4F574E0000000000

enum { MAIN, THREAD, CHILD, PEER, BOTH_HOSTS };
enum { END = -1, COPY = -2, START_OTHERS = -3, EXPECT = -4 };

struct step { int64_t actor, number, args[6]; };

static pid_t first;
static const struct step *after_start;

static void ignore(int signal) {}

static void *play(const struct step *step, int actor);
static void *play_thread(void *unused) { return play(after_start, THREAD); }

static int has_steps(const struct step *step, int actor) {
    while (step->number != END && step->actor != actor) step++;
    return step->number != END;
}

static void *play(const struct step *step, int actor) {
    uint64_t digest = 0;
    long last = -1;
    pthread_t thread;
    int has_thread = 0;
    for (; step->number != END; step++) {
        if (step->actor != actor && step->actor != BOTH_HOSTS) continue;
        long a[6], own[] = {first, getpid(), gettid(), last};
        for (int i = 0; i < 6; i++)
            a[i] = (step->args[i] & ~3) == OWN ? own[step->args[i] & 3] : step->args[i];
        if (step->number == COPY) {
            memcpy((void *)a[0], (void *)a[1], a[2]);
        } else if (step->number == EXPECT) {
            MUST(!memcmp((void *)a[0], (void *)a[1], a[2]));
        } else if (step->number == START_OTHERS) {
            after_start = step + 1;
            if (has_steps(after_start, CHILD) && fork() == 0) play(after_start, CHILD), _exit(0);
            has_thread = has_steps(after_start, THREAD) && !pthread_create(&thread, 0, play_thread, 0);
        } else {
            long result = syscall(step->number, a[0], a[1], a[2], a[3], a[4], a[5]);
            // A set-up that failed would leave nothing to test. The peer's comes after others' steps.
            MUST(result != -1 || step->actor != BOTH_HOSTS || actor == PEER);
            digest = digest * 1000003 + (result == -1 ? -errno : result);
            if (result >= 3 && result < 64) last = result;
        }
    }
    dprintf(2, "%d %lx\n", actor, digest);
    if (has_thread) pthread_join(thread, 0);
    return 0;
}

int main(int argc, char **argv) {
    MUST(argc == 3);
    int script = open(argv[1], O_RDONLY), flags = MAP_PRIVATE | MAP_FIXED_NOREPLACE;
    MUST(mmap(IMAGE, 4 * AREA, PROT_READ | PROT_WRITE, flags, script, 0) == IMAGE);
    MUST(mprotect(IMAGE, 2 * AREA, PROT_READ) == 0);

    // No descriptor leads out of the folder, no privilege is left, and nothing can grow far.
    MUST(syscall(SYS_close_range, 3, ~0u, 0) == 0 && close(0) == 0 && open(".", O_RDONLY) == 0);
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    MUST(syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){}) == 0);
    const long limits[][2] = {{RLIMIT_FSIZE, 1 << 20}, {RLIMIT_AS, 1 << 28}, {RLIMIT_CORE, 0}, {RLIMIT_SIGPENDING, 64}};
    for (int i = 0; i < 4; i++)
        MUST(setrlimit(limits[i][0], &(struct rlimit){limits[i][1], limits[i][1]}) == 0);

    const int caught[] = {SIGALRM, SIGVTALRM, SIGPROF, SIGPIPE, SIGXFSZ, SIGUSR1, 40};
    for (int i = 0; i < 7; i++) sigaction(caught[i], &(struct sigaction){.sa_handler = ignore}, 0);
    first = getpid();
    play((struct step *)IMAGE, atoi(argv[2]));
}
