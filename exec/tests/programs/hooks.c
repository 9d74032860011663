// One function a case, chosen by the first argument. A failed check exits with 1.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#define CHECK(holds) ((holds) ? (void)0 : (printf("line %d: %s\n", __LINE__, #holds), exit(1)))
// The statement takes this many seconds, and under a millisecond more.
#define TAKES(seconds, statement)                                   \
    do {                                                            \
        double began = now();                                       \
        statement;                                                  \
        double over = now() - began - (seconds);                    \
        CHECK(over > -1e-6 && over < 1e-3);                         \
    } while (0)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t semaphore;
static volatile int flag;
static int ends[2];

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static struct timespec *in(clockid_t clock, int seconds) {
    static struct timespec t;
    clock_gettime(clock, &t);
    t.tv_sec += seconds;
    return &t;
}

static pthread_t start(void *(*body)(void *), intptr_t argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, (void *)argument) == 0);
    return thread;
}

static void clocks_move_with_each_reading(void) {
    uint64_t cycles = __rdtsc();
    double began = now();
    while (now() - began < 0.1) {}
    double hertz = (__rdtsc() - cycles) / (now() - began);
    CHECK(hertz > 0.99e9 && hertz < 1.01e9);
    printf("%ld %llu\n", time(NULL), __rdtsc());
}

static void timeouts_are_virtual(void) {
    struct pollfd fd = {ends[0], POLLIN};
    struct epoll_event event = {EPOLLIN};
    int epoll = epoll_create1(0), word = 0;
    epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event);
    fd_set set;
    FD_ZERO(&set);
    FD_SET(ends[0], &set);
    pthread_condattr_t attributes;
    pthread_cond_t monotonic;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&monotonic, &attributes);
    struct timeval timeval = {30};
    struct timespec timespec = {30};
    pthread_mutex_lock(&mutex);

    TAKES(30, CHECK(sleep(30) == 0));
    TAKES(30, CHECK(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, in(CLOCK_REALTIME, 30), NULL) == 0));
    TAKES(30, CHECK(poll(&fd, 1, 30000) == 0));
    TAKES(30, CHECK(epoll_wait(epoll, &event, 1, 30000) == 0));
    TAKES(30, CHECK(select(ends[0] + 1, &set, NULL, NULL, &timeval) == 0 && !FD_ISSET(ends[0], &set)));
    TAKES(30, CHECK(sem_timedwait(&semaphore, in(CLOCK_REALTIME, 30)) == -1 && errno == ETIMEDOUT));
    TAKES(30, CHECK(pthread_cond_timedwait(&condition, &mutex, in(CLOCK_REALTIME, 30)) == ETIMEDOUT));
    TAKES(30, CHECK(pthread_cond_timedwait(&monotonic, &mutex, in(CLOCK_MONOTONIC, 30)) == ETIMEDOUT));
    TAKES(30, CHECK(syscall(SYS_futex, &word, FUTEX_WAIT, 0, &timespec) == -1 && errno == ETIMEDOUT));
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    CHECK(setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){30}, sizeof timeval) == 0);
    TAKES(30, CHECK(recv(pair[0], &word, 1, 0) == -1 && errno == EAGAIN));
    TAKES(30, CHECK(thrd_sleep(&timespec, NULL) == 0));
    CHECK(write(ends[1], "", 1) == 1);
    TAKES(0, CHECK(poll(&fd, 1, 30000) == 1 && epoll_wait(epoll, &event, 1, -1) == 1));
}

static void count(int signal) { flag++; }

static void alarms_interrupt_sleeps(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count}, NULL);
    CHECK(alarm(100) == 0 && alarm(20) == 100);
    TAKES(20, CHECK(read(ends[0], &(char){0}, 1) == -1 && errno == EINTR));
    alarm(20);
    TAKES(20, CHECK(sleep(50) >= 29));
    setitimer(ITIMER_REAL, &(struct itimerval){{10}, {10}}, NULL);
    TAKES(30, while (flag < 5) {});
}

static void timerfds_count_expiries(void) {
    uint64_t expiries;
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){{10}, {5}}, NULL) == 0);
    TAKES(5, CHECK(read(timer, &expiries, 8) == 8 && expiries == 1));
    sleep(35);
    CHECK(read(timer, &expiries, 8) == 8 && expiries == 3);
}

static void posix_timers_bring_their_value(void) {
    timer_t timer;
    sigset_t set;
    siginfo_t info;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    struct sigevent event = {.sigev_signo = SIGUSR1, .sigev_value.sival_int = 77};
    CHECK(timer_create(CLOCK_REALTIME, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){{10}, {5}}, NULL) == 0);
    TAKES(5, CHECK(sigwaitinfo(&set, &info) == SIGUSR1 && info.si_value.sival_int == 77));
    CHECK(timer_delete(timer) == 0);
    TAKES(30, CHECK(sigtimedwait(&set, &info, &(struct timespec){30}) == -1 && errno == EAGAIN));
}

static void *race(void *name) {
    for (int round = 0; round < 50; round++) {
        sem_wait(&semaphore);
        pthread_mutex_lock(&mutex);
        putchar((intptr_t)name);
        flag++;
        pthread_cond_broadcast(&condition);
        pthread_mutex_unlock(&mutex);
        sem_post(&semaphore);
        sched_yield();
    }
    return NULL;
}

static void racing_threads_take_turns(void) {
    pthread_t threads[] = {start(race, 'a'), start(race, 'b'), start(race, 'c')};
    pthread_mutex_lock(&mutex);
    sem_post(&semaphore);
    sem_post(&semaphore);
    while (flag < 150) pthread_cond_wait(&condition, &mutex);
    pthread_mutex_unlock(&mutex);
    for (int i = 0; i < 3; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static int doze(void *woken) {
    thrd_sleep(&(struct timespec){20}, NULL);
    cnd_signal(woken);
    return -7;
}

static void c11_threads_keep_virtual_time(void) {
    thrd_t thread;
    mtx_t lock;
    cnd_t woken;
    int result;
    CHECK(mtx_init(&lock, mtx_plain) == thrd_success && cnd_init(&woken) == thrd_success);
    CHECK(mtx_lock(&lock) == thrd_success && thrd_create(&thread, doze, &woken) == thrd_success);
    TAKES(15, CHECK(cnd_timedwait(&woken, &lock, in(CLOCK_REALTIME, 15)) == thrd_timedout));
    CHECK(cnd_timedwait(&woken, &lock, in(CLOCK_REALTIME, 15)) == thrd_success);
    CHECK(thrd_join(thread, &result) == thrd_success && result == -7);
}

static void *hog(void *unused) {
    while (!flag) {
        pthread_mutex_lock(&mutex);
        usleep(10);
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

static void a_lock_that_is_held_across_every_pause_starves_nobody(void) {
    pthread_t thread = start(hog, 0);
    usleep(25);
    TAKES(0, pthread_mutex_lock(&mutex));
    flag = 1;
    pthread_mutex_unlock(&mutex);
    pthread_join(thread, NULL);
}

static void *rally(void *side) {
    for (int stroke = (intptr_t)side; stroke < 20; stroke += 2) {
        while (flag != stroke) {}
        flag = stroke + 1;
    }
    return NULL;
}

static void threads_that_spin_on_memory_park(void) {
    pthread_t thread = start(rally, 1);
    TAKES(0, rally(0); pthread_join(thread, NULL));
}

static void unlock(void *unused) { flag += pthread_mutex_trylock(&mutex) == EBUSY && !pthread_mutex_unlock(&mutex); }

static void *block(void *how) {
    pthread_mutex_lock(&mutex);
    pthread_cleanup_push(unlock, NULL);
    for (;;) switch ((intptr_t)how) {
        case 0: pthread_cond_wait(&condition, &mutex); break;
        case 1: CHECK(read(ends[0], &(char){0}, 1) == 1); break;
        case 2: poll(NULL, 0, 100000); break;
        default: sleep(100);
    }
    pthread_cleanup_pop(0);
}

static void cancellation_runs_cleanups(void) {
    for (int how = 0; how < 4; how++) {
        void *result;
        pthread_t thread = start(block, how);
        usleep(1000);
        CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
        CHECK(result == PTHREAD_CANCELED && flag == how + 1);
    }
}

static int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

static void children_start_in_every_way(void) {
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
static void crash(void) { *(volatile int *)8 = 0; }

static void the_programs_own_fault_handler_runs(void) {
    sigset_t all;
    CHECK(signal(SIGSEGV, jump) == SIG_DFL);
    if (!sigsetjmp(escape, 1)) crash(), CHECK(!"the fault was swallowed");
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    TAKES(5, printf("%llu\n", __rdtsc()); sleep(5));
}

static void randomness(void) {
    srand48(42);
    // The first value of the generator that POSIX gives, from this seed.
    CHECK(lrand48() == (long)((((42ul << 16 | 0x330E) * 0x5DEECE66D + 0xB) & 0xFFFFFFFFFFFF) >> 17));
    uint64_t bytes;
    CHECK(getrandom(&bytes, 8, 0) == 8);
    srand48(getpid() * time(NULL));
    srand(time(NULL) ^ getpid());
    printf("%lu\n%ld\n%d\n", bytes, lrand48(), rand());
}

static void list_devices(void) {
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

static void signals_by_number_take_effect_at_once(void) {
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

static void hang_on_semaphore(void) { sem_wait(&semaphore); }
static void hang_on_mutex(void) { for (;;) pthread_mutex_lock(&mutex); }
static void hang_on_memory(void) { while (!flag) {} }
static void hang_in_short_sleeps(void) { while (!flag) usleep(10); }

static void *sleep_raw(void *unused) {
    syscall(SYS_nanosleep, &(struct timespec){0, 300000000}, NULL);
    sem_post(&semaphore);
    return NULL;
}

// Virtual time must not race past the real sleep.
static void raw_sleep(void) {
    start(sleep_raw, 0);
    CHECK(sem_timedwait(&semaphore, in(CLOCK_REALTIME, 100)) == 0);
}

static void *read_raw(void *unused) { return (void *)syscall(SYS_read, ends[0], &(char){0}, 1); }

static void unseen_wake(void) {
    pthread_t thread = start(read_raw, 0);
    sleep(1);
    CHECK(write(ends[1], "", 1) == 1 && pthread_join(thread, NULL) == 0);
}

#define CASE(name) if (!strcmp(argv[1], #name)) return name(), 0

int main(int argc, char **argv) {
    CHECK(argc == 2 && pipe(ends) == 0 && sem_init(&semaphore, 0, 0) == 0);
    CASE(clocks_move_with_each_reading);
    CASE(timeouts_are_virtual);
    CASE(alarms_interrupt_sleeps);
    CASE(timerfds_count_expiries);
    CASE(posix_timers_bring_their_value);
    CASE(c11_threads_keep_virtual_time);
    CASE(racing_threads_take_turns);
    CASE(a_lock_that_is_held_across_every_pause_starves_nobody);
    CASE(threads_that_spin_on_memory_park);
    CASE(cancellation_runs_cleanups);
    CASE(children_start_in_every_way);
    CASE(the_programs_own_fault_handler_runs);
    CASE(signals_by_number_take_effect_at_once);
    CASE(randomness);
    CASE(list_devices);
    CASE(crash);
    CASE(hang_on_semaphore);
    CASE(hang_on_mutex);
    CASE(hang_on_memory);
    CASE(hang_in_short_sleeps);
    CASE(raw_sleep);
    CASE(unseen_wake);
    CHECK(!"there is no such case");
}
