// Locks, spinning, and the order of threads.
#include "check.h"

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

CASE(racing_threads_take_turns) {
    pthread_t threads[] = {start(race, 'a'), start(race, 'b'), start(race, 'c')};
    pthread_mutex_lock(&mutex);
    sem_post(&semaphore);
    sem_post(&semaphore);
    while (flag < 150) pthread_cond_wait(&condition, &mutex);
    pthread_mutex_unlock(&mutex);
    for (int i = 0; i < 3; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static void *hog(void *unused) {
    while (!flag) {
        pthread_mutex_lock(&mutex);
        usleep(10);
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

CASE(a_lock_that_is_held_across_every_pause_starves_nobody) {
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

CASE(threads_that_spin_on_memory_park) {
    pthread_t thread = start(rally, 1);
    TAKES(0, rally(0); pthread_join(thread, NULL));
}

static pthread_spinlock_t spinlock;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static volatile int own_lock;

static void take(int kind) {
    switch (kind) {
        case 0: pthread_mutex_lock(&mutex); break;
        case 1: while (pthread_mutex_trylock(&mutex)) {} break;
        case 2: pthread_spin_lock(&spinlock); break;
        case 3: pthread_rwlock_wrlock(&rwlock); break;
        case 4: sem_wait(&semaphore); break;
        default: while (__sync_lock_test_and_set(&own_lock, 1)) {}
    }
}

static void release(int kind) {
    switch (kind) {
        case 0 ... 1: pthread_mutex_unlock(&mutex); break;
        case 2: pthread_spin_unlock(&spinlock); break;
        case 3: pthread_rwlock_unlock(&rwlock); break;
        case 4: sem_post(&semaphore); break;
        default: __sync_lock_release(&own_lock);
    }
}

static void *poll_under_lock(void *kind) {
    for (int is_ready = 0; !is_ready; release((intptr_t)kind)) {
        take((intptr_t)kind);
        is_ready = poll(&(struct pollfd){ends[0], POLLIN}, 1, 0);
    }
    return NULL;
}

CASE(a_poller_under_any_lock_lets_its_peer_in) {
    pthread_spin_init(&spinlock, 0);
    sem_post(&semaphore);
    for (int kind = 0; kind < 6; kind++) {
        pthread_t poller = start(poll_under_lock, kind);
        usleep(500);
        double began = now();
        take(kind);
        CHECK(now() - began < 0.05 && write(ends[1], "", 1) == 1);
        release(kind);
        CHECK(pthread_join(poller, NULL) == 0 && read(ends[0], &(char){0}, 1) == 1);
    }
}

static pthread_mutex_t *shared_mutex(int robustness, int protocol) {
    pthread_mutexattr_t attributes;
    pthread_mutex_t *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, robustness);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    CHECK(pthread_mutex_init(shared, &attributes) == 0);
    return shared;
}

CASE(shared_locks_pass_between_processes) {
    for (int kind = 0; kind < 4; kind++) {
        int dies = kind & 1;
        pthread_mutex_t *shared = shared_mutex(dies ? PTHREAD_MUTEX_ROBUST : PTHREAD_MUTEX_STALLED,
                                               kind & 2 ? PTHREAD_PRIO_INHERIT : PTHREAD_PRIO_NONE);
        pid_t child = fork();
        if (!child) pthread_mutex_lock(shared), sleep(10), _exit(dies ? 0 : pthread_mutex_unlock(shared));
        sleep(1);
        TAKES(2, CHECK(pthread_mutex_timedlock(shared, in(CLOCK_REALTIME, 2)) == ETIMEDOUT));
        CHECK(pthread_mutex_lock(shared) == (dies ? EOWNERDEAD : 0) && status_of(child) == 0);
    }
}

static void *raise_flag(void *seconds) { return sleep((intptr_t)seconds), flag = 1, NULL; }

CASE(a_spin_that_counts_its_laps_yields) {
    long laps = 0;
    start(raise_flag, 1);
    while (!flag && laps < 100000000000) laps++;
    CHECK(flag);
}

static volatile long slots[400];

static void *fill_last_slot(void *unused) { return sleep(1), slots[399] = 1, NULL; }

CASE(a_scan_of_many_slots_is_a_spin) {
    start(fill_last_slot, 0);
    TAKES(1, for (int slot = 0; !slots[slot]; slot = (slot + 1) % 400) {});
}

static void *compute(void *unused) {
    volatile uint64_t state = 1;
    for (long lap = 0; lap < 100000000; lap++) state = state * 6364136223846793005 + lap;
    return sem_post(&semaphore), NULL;
}

CASE(computing_takes_no_time) {
    start(compute, 0);
    TAKES(0, CHECK(sem_timedwait(&semaphore, in(CLOCK_REALTIME, 1)) == 0));
}

static void *tick(void *unused) {
    for (int ticks = 0; ticks < 3; ticks++) usleep(5000);
    return flag = 1, NULL;
}

// As an interpreter does, whose other threads ask for their turn on a short timer.
CASE(a_worker_is_stopped_by_a_ticker) {
    static volatile uint64_t cells[4096];
    start(tick, 0);
    usleep(100);
    for (uint64_t state = 1; !flag; state = state * 6364136223846793005 + 1) cells[state >> 52] += state;
}

static void *withdraw(void *balance) {
    pthread_mutex_lock(&mutex);
    int seen = *(int *)balance;
    pthread_mutex_unlock(&mutex);
    pthread_mutex_lock(&mutex);
    *(int *)balance = seen - 1;
    pthread_mutex_unlock(&mutex);
    return NULL;
}

CASE(a_lost_update) {
    int balance = 2;
    pthread_t other = start(withdraw, (intptr_t)&balance);
    withdraw(&balance);
    CHECK(pthread_join(other, NULL) == 0 && balance == 0);
}

CASE(hang_on_semaphore) { sem_wait(&semaphore); }
CASE(hang_on_mutex) { for (;;) pthread_mutex_lock(&mutex); }
CASE(hang_on_memory) { while (!flag) {} }
CASE(hang_in_short_sleeps) { while (!flag) usleep(10); }

static void *wait_for_ever(void *unused) { return sem_wait(&semaphore), NULL; }

CASE(hang_in_a_crowd) {
    for (int thread = 0; thread < 100; thread++) start(wait_for_ever, 0);
    pause();
}

static void *await_socket(void *fd) { return read((intptr_t)fd, &(char){0}, 1), NULL; }

// In a container that wait is tried again after every turn of the poller.
CASE(a_poller_and_a_sleeper_do_not_keep_each_other_awake) {
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    start(await_socket, pair[0]);
    start(raise_flag, 20);
    while (!flag) sched_yield();
}
