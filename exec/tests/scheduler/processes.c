// Children, signals and faults.
#include "check.h"

CASE(children_start_in_every_way) {
    char *arguments[] = {"sleep", "10", NULL}, line[8];
    pid_t child;
    TAKES(10, CHECK(system("sleep 10") == 0));
    TAKES(10, CHECK(posix_spawnp(&child, "sleep", NULL, NULL, arguments, environ) == 0 && !status_of(child)));
    TAKES(10, if (!(child = fork())) execlp("sleep", "sleep", "10", NULL); CHECK(!status_of(child)));
    TAKES(10, if (!(child = vfork())) execvp("sleep", arguments); CHECK(!status_of(child)));
    TAKES(10, CHECK(fgets(line, 8, popen("sleep 10; echo hi", "r")) && !strcmp(line, "hi\n")));
    TAKES(1, if (!(child = fork())) for (;;) {} sleep(1); kill(child, SIGKILL); CHECK(status_of(child) == SIGKILL));
}

static sigjmp_buf escape;
static void jump(int signal) { siglongjmp(escape, 1); }
static void fault(void) { *(volatile int *)8 = 0; }

CASE(the_programs_own_fault_handler_runs) {
    sigset_t all;
    CHECK(signal(SIGSEGV, jump) == SIG_DFL);
    if (!sigsetjmp(escape, 1)) fault(), CHECK(!"the fault was swallowed");
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    TAKES(5, printf("%llu\n", __rdtsc()); sleep(5));
}

CASE(list_devices) {
    void **(*get)(int *) = dlsym(RTLD_DEFAULT, "ibv_get_device_list");
    void (*release)(void **) = dlsym(RTLD_DEFAULT, "ibv_free_device_list");
    int devices = 0;
    release(get(&devices));
    CHECK(devices == 1);
}

static volatile pid_t pauser;

static void *pause_for_ever(void *unused) {
    for (pauser = gettid();;) pause();
    return unused;
}

CASE(signals_by_number_take_effect_at_once) {
    pthread_t thread;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count}, NULL);
    CHECK(pthread_create(&thread, NULL, pause_for_ever, NULL) == 0);
    for (int sent = 1; sent <= 50; sent++) {
        usleep(1000);
        int before = flag;
        CHECK((sent % 2 ? tgkill(getpid(), pauser, SIGUSR1) : syscall(SYS_tkill, pauser, SIGUSR1)) == 0);
        CHECK(flag == before + 1);
    }
}

CASE(crash) { fault(); }

// Its end then takes long enough to be looked into, as a turn that lasts is.
static void hold_much_memory(void) {
    const int own_table = 2; // CLOSE_RANGE_UNSHARE
    CHECK(syscall(SYS_close_range, 999, 999, own_table) == 0);
    CHECK(fallocate(memfd_create("much", 0), 0, 0, 128 << 20) == 0);
}

static void *signal_first_thread(void *first) {
    return hold_much_memory(), pthread_kill((pthread_t)first, SIGUSR1), NULL;
}

// The sender is still traced then, and the kernel tells of a first thread's end only after the others'.
CASE(crash_while_traced) {
    signal(SIGUSR1, count);
    start(signal_first_thread, pthread_self());
    hold_much_memory();
    while (!flag) sleep(1);
    __builtin_trap();
}

// The kernel sends this SIGKILL, as it would for lack of memory. The write may block, so it is traced.
CASE(killed_while_traced) {
    static char more_than_fits[1 << 20];
    int ends[2];
    signal(SIGUSR1, count);
    CHECK(pipe(ends) == 0 && fcntl(ends[0], F_SETOWN, getpid()) == 0);
    CHECK(fcntl(ends[0], F_SETSIG, SIGKILL) == 0 && fcntl(ends[0], F_SETFL, O_ASYNC) == 0);
    start(signal_first_thread, pthread_self());
    while (!flag) sleep(1);
    CHECK(write(ends[1], more_than_fits, sizeof more_than_fits) < 0);
}

static struct timespec start_of_round;

static void note_thread(int signal) { flag = gettid(); }

static void *compute_after(void *nanos) {
    struct timespec until = {start_of_round.tv_sec, (intptr_t)nanos};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    for (volatile int work = 0; work < 5000000; work++) {}
    return NULL;
}

// The other thread is ready at about the same time, and computes for long enough to be looked into.
CASE(the_first_thread_takes_its_process_signal) {
    signal(SIGUSR1, note_thread);
    for (int nanos = 0; nanos < 1000; nanos += 100) {
        start_of_round = (struct timespec){in(CLOCK_MONOTONIC, 2)->tv_sec, 0};
        pthread_t other = start(compute_after, nanos);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &start_of_round, NULL);
        CHECK(kill(getpid(), SIGUSR1) == 0 && flag == getpid() && pthread_join(other, NULL) == 0);
    }
}

CASE(a_named_pipe_waits_for_its_other_end) {
    char folder[] = "/tmp/fifo-XXXXXX", byte;
    CHECK(mkdtemp(folder) && chdir(folder) == 0 && mkfifo("pipe", 0600) == 0);
    pid_t child = fork();
    if (!child) sleep(7), _exit(write(open("pipe", O_WRONLY), "x", 1) != 1);
    int fd;
    TAKES(7, fd = open("pipe", O_RDONLY));
    CHECK(unlink("pipe") == 0 && rmdir(folder) == 0);
    CHECK(read(fd, &byte, 1) == 1 && byte == 'x' && read(fd, &byte, 1) == 0 && !status_of(child));
}

CASE(a_file_lock_waits_for_its_holder) {
    char path[32];
    int fd = memfd_create("locked", 0);
    sprintf(path, "/proc/self/fd/%d", fd);
    CHECK(flock(fd, LOCK_EX) == 0);
    pid_t child = fork();
    if (!child) {
        TAKES(7, CHECK(flock(open(path, O_RDONLY), LOCK_EX) == 0));
        _exit(0);
    }
    CHECK(sleep(7) == 0 && flock(fd, LOCK_UN) == 0 && !status_of(child));
}

CASE(a_restarted_call_goes_on_waiting) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count, .sa_flags = SA_RESTART}, NULL);
    alarm(3);
    if (!fork()) sleep(9), _exit(write(ends[1], "", 1));
    TAKES(9, CHECK(read(ends[0], &(char){0}, 1) == 1 && flag == 1));
}

static void *outlive(void *unused) { sleep(5), puts("outlived"), exit(0); }

CASE(a_process_outlives_its_first_thread) { start(outlive, 0), pthread_exit(NULL); }

static void *replace(void *unused) { return execlp("echo", "echo", "replaced", NULL), NULL; }

CASE(any_thread_may_exec) { start(replace, 0), pause(); }

CASE(io_uring_is_absent) { CHECK(syscall(425, 1, calloc(1, 256)) == -1 && (errno == ENOSYS || errno == EPERM)); }
