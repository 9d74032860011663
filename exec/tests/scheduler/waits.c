// Clocks, sleeps, timers and timeouts.
#include "check.h"

#include <aio.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>

CASE(clocks_move_with_each_reading) {
    uint64_t cycles = __rdtsc();
    double began = now();
    while (now() - began < 0.1) {}
    double hertz = (__rdtsc() - cycles) / (now() - began);
    CHECK(hertz > 0.99e9 && hertz < 1.01e9);
    printf("%ld %llu\n", time(NULL), __rdtsc());
}

CASE(timeouts_are_virtual) {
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

CASE(alarms_interrupt_sleeps) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count}, NULL);
    CHECK(alarm(100) == 0 && alarm(20) == 100);
    TAKES(20, CHECK(read(ends[0], &(char){0}, 1) == -1 && errno == EINTR));
    alarm(20);
    TAKES(20, CHECK(sleep(50) >= 29));
    setitimer(ITIMER_REAL, &(struct itimerval){{10}, {10}}, NULL);
    TAKES(30, while (flag < 5) {});
}

CASE(timerfds_count_expiries) {
    uint64_t expiries;
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){{10}, {5}}, NULL) == 0);
    TAKES(5, CHECK(read(timer, &expiries, 8) == 8 && expiries == 1));
    sleep(35);
    CHECK(read(timer, &expiries, 8) == 8 && expiries == 3);
}

CASE(posix_timers_bring_their_value) {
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

static int doze(void *woken) {
    thrd_sleep(&(struct timespec){20}, NULL);
    cnd_signal(woken);
    return -7;
}

CASE(c11_threads_keep_virtual_time) {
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

CASE(cancellation_runs_cleanups) {
    for (int how = 0; how < 4; how++) {
        void *result;
        pthread_t thread = start(block, how);
        usleep(1000);
        CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
        CHECK(result == PTHREAD_CANCELED && flag == how + 1);
    }
}

static void *sleep_raw(void *unused) {
    syscall(SYS_nanosleep, &(struct timespec){0, 300000000}, NULL);
    sem_post(&semaphore);
    return NULL;
}

CASE(a_raw_sleep_is_virtual) {
    start(sleep_raw, 0);
    TAKES(0.3, CHECK(sem_timedwait(&semaphore, in(CLOCK_REALTIME, 100)) == 0));
}

static void *read_raw(void *unused) { return (void *)syscall(SYS_read, ends[0], &(char){0}, 1); }

CASE(a_raw_read_is_woken) {
    pthread_t thread = start(read_raw, 0);
    sleep(1);
    CHECK(write(ends[1], "", 1) == 1 && pthread_join(thread, NULL) == 0);
}

CASE(a_negative_descriptor_is_a_bad_one) {
    struct epoll_event event;
    for (int fd = -2; fd < 0; fd++) {
        CHECK(epoll_wait(fd, &event, 1, 1000) == -1 && errno == EBADF);
        CHECK(read(fd, &event, 1) == -1 && errno == EBADF);
        CHECK(recv(fd, &event, 1, 0) == -1 && errno == EBADF);
        TAKES(1, CHECK(poll(&(struct pollfd){fd, POLLIN}, 1, 1000) == 0));
    }
}

static void *sleep_for(void *seconds) { return sleep((intptr_t)seconds), NULL; }

CASE(rarer_timeouts_are_virtual) {
    pthread_t sleeper = start(sleep_for, 1000);
    TAKES(30, CHECK(pthread_timedjoin_np(sleeper, NULL, in(CLOCK_REALTIME, 30)) == ETIMEDOUT));
    TAKES(30, CHECK(syscall(SYS_ppoll, NULL, 0, &(struct timespec){30}, NULL, 8) == 0));

    int set = semget(IPC_PRIVATE, 1, 0600), taken;
    TAKES(30, taken = semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){30}) ? errno : 0);
    CHECK(semctl(set, 0, IPC_RMID) == 0 && taken == EAGAIN);

    static char block[1 << 20];
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    CHECK(setsockopt(pair[0], SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){30}, sizeof(struct timeval)) == 0);
    while (send(pair[0], block, sizeof block, MSG_DONTWAIT) > 0) {}
    TAKES(30, CHECK(send(pair[0], block, 1, 0) == -1 && errno == EAGAIN));
}

static void post(union sigval unused) { sem_post(&semaphore); }

CASE(libc_may_start_threads_of_its_own) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = post};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value = {40}}, NULL) == 0);
    TAKES(40, sem_wait(&semaphore));

    char byte = 0;
    struct aiocb request = {.aio_fildes = ends[0], .aio_buf = &byte, .aio_nbytes = 1, .aio_sigevent = event};
    CHECK(aio_read(&request) == 0);
    sleep(5);
    CHECK(aio_error(&request) == EINPROGRESS && write(ends[1], "x", 1) == 1);
    TAKES(0, sem_wait(&semaphore));
    CHECK(aio_return(&request) == 1 && byte == 'x');
}

static void *fill(void *size) {
    char *bytes = calloc(1, (intptr_t)size);
    CHECK(write(ends[1], bytes, (intptr_t)size) == (intptr_t)size);
    return NULL;
}

CASE(a_long_write_is_whole) {
    static char room[5000];
    pthread_t writer = start(fill, 1 << 20);
    for (long left = 1 << 20, size; left > 0; left -= size) CHECK((size = read(ends[0], room, sizeof room)) > 0);
    CHECK(pthread_join(writer, NULL) == 0);
}

CASE(empty_polls_cost_what_they_would_on_a_core) {
    struct pollfd fd = {ends[0], POLLIN};
    double began = now();
    for (int lap = 0; lap < 20000; lap++) CHECK(poll(&fd, 1, 0) == 0);
    CHECK(now() - began > 20000 * 50e-9 && now() - began < 20000 * 5e-6);
}

CASE(a_profiling_timer_counts_only_time_awake) {
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = count}, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {0, 20000}}, NULL);
    CHECK(sleep(10) == 0 && flag == 0);
    double began = now();
    while (!flag) now();
    CHECK(now() - began > 0.019 && now() - began < 0.03);
}

static void *receive(void *fd) {
    char byte = 0;
    return (void *)(read((intptr_t)fd, &byte, 1) + byte);
}

CASE(a_read_outlasts_its_descriptor) {
    int pair[2];
    void *result;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    pthread_t reader = start(receive, pair[0]);
    usleep(1000);
    CHECK(shutdown(pair[0], SHUT_RDWR) == 0 && close(pair[0]) == 0);
    // The number now stands for something that has bytes.
    CHECK(open("/dev/zero", O_RDONLY) == pair[0]);
    CHECK(pthread_join(reader, &result) == 0 && result == 0);
}

CASE(a_read_gets_what_comes_after_a_close) {
    void *result;
    pthread_t reader = start(receive, ends[0]);
    usleep(1000);
    CHECK(close(ends[0]) == 0 && sleep(1) == 0 && write(ends[1], "A", 1) == 1);
    CHECK(pthread_join(reader, &result) == 0 && result == (void *)(1 + 'A'));
}

// The library's own calls pass the filter by a mark in this register.
CASE(a_stale_register_lets_no_call_escape) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count}, NULL);
    alarm(50);
    TAKES(50, syscall(SYS_pause, 0x7673696Dul << 32));
}

CASE(bytes_move_between_descriptors) {
    int pair[2], file = memfd_create("spliced", 0);
    char bytes[4] = "";
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    if (!fork()) sleep(4), _exit(write(ends[1], "abc", 3));
    TAKES(4, CHECK(splice(ends[0], NULL, file, NULL, 100, 0) == 3));
    CHECK(sendfile(pair[0], file, &(off_t){0}, 3) == 3 && read(pair[1], bytes, 4) == 3 && !strcmp(bytes, "abc"));
    CHECK(sendfile(open("/dev/null", O_WRONLY), file, &(off_t){0}, 3) == 3);
}

CASE(a_signalfd_wakes_each_kind_of_wait) {
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGALRM), sigaddset(&set, SIGCHLD), sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int fd = signalfd(-1, &set, 0), epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    struct signalfd_siginfo info;
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0);
    alarm(5);
    TAKES(5, CHECK(read(fd, &info, sizeof info) > 0 && info.ssi_signo == SIGALRM));
    if (!fork()) sleep(3), kill(getppid(), SIGUSR1), sleep(4), _exit(0);
    CHECK(poll(&(struct pollfd){fd, POLLIN}, 1, 3100) == 1);
    CHECK(read(fd, &info, sizeof info) > 0 && info.ssi_signo == SIGUSR1);
    CHECK(epoll_wait(epoll, &event, 1, 4100) == 1);
    CHECK(read(fd, &info, sizeof info) > 0 && info.ssi_signo == SIGCHLD);
}

CASE(epoll_takes_no_signal_unless_it_may_wait) {
    sigset_t set, none;
    sigemptyset(&none), sigemptyset(&set), sigaddset(&set, SIGUSR1);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count}, NULL);
    sigprocmask(SIG_BLOCK, &set, NULL);
    raise(SIGUSR1);
    struct epoll_event event;
    int epoll = epoll_create1(0);
    CHECK(epoll_pwait(epoll, &event, 1, 0, &none) == 0 && flag == 0);
    CHECK(epoll_pwait(epoll, &event, 1, 1000, &none) == -1 && errno == EINTR && flag == 1);
}

static void *wait_in_vain(void *way) {
    sigset_t none;
    sigemptyset(&none);
    struct pollfd fd = {ends[0], POLLIN};
    int result = !way ? read(ends[0], &fd, 1) : way == (void *)1 ? poll(&fd, 1, -1) : ppoll(&fd, 1, NULL, &none);
    return (void *)(intptr_t)(result == -1 && errno == EINTR);
}

CASE(a_signal_interrupts_a_wait_that_many_others_have_followed) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count}, NULL);
    for (int way = 0; way < 3; way++) {
        void *was_interrupted;
        pthread_t waiter = start(wait_in_vain, way);
        for (int n = 0; n < 200; n++) usleep(10);
        CHECK(pthread_kill(waiter, SIGUSR1) == 0 && pthread_join(waiter, &was_interrupted) == 0);
        CHECK(was_interrupted && flag == way + 1);
    }
}

CASE(an_unread_timerfd_is_one_edge) {
    int fd = timerfd_create(CLOCK_MONOTONIC, 0), epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN | EPOLLET};
    uint64_t expiries;
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0);
    CHECK(timerfd_settime(fd, 0, &(struct itimerspec){{1}, {1}}, NULL) == 0);
    CHECK(epoll_wait(epoll, &event, 1, 1500) == 1 && epoll_wait(epoll, &event, 1, 2500) == 0);
    CHECK(read(fd, &expiries, 8) == 8 && expiries == 3 && epoll_wait(epoll, &event, 1, 1000) == 1);
    CHECK(read(fd, &expiries, 8) == 8 && expiries == 1);
}
