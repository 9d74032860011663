// One function a case, chosen by the first argument. A failed check exits with 1.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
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
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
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

static void count(int signal) { flag++; }

static int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

// Each case offers itself before `main`, which runs the one that is named.
static struct { const char *name; void (*run)(void); } cases[64], *last_case = cases;
#define CASE(name)                                                                  \
    static void name(void);                                                         \
    __attribute__((constructor)) static void offer_##name(void) {                   \
        *last_case++ = (typeof(*cases)){#name, name};                               \
    }                                                                               \
    static void name(void)

int main(int argc, char **argv) {
    CHECK(argc == 2 && pipe(ends) == 0 && sem_init(&semaphore, 0, 0) == 0);
    while (last_case-- > cases)
        if (!strcmp(argv[1], last_case->name)) return last_case->run(), 0;
    CHECK(!"there is no such case");
}
