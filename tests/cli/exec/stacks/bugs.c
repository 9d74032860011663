/* A client that goes wrong as $BUG says. Tests find a line by the word in its comment. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

#include "gallery.h"

static const char *bug;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int flag, zero, *nowhere;

static bool is(const char *name)
{
    return strcmp(bug, name) == 0;
}

static void on_fault(int signal)
{
    abort();
}

static void *contend(void *unused)
{
    pthread_mutex_lock(&lock); /* LOCKS */
    return NULL;
}

static void *count(void *unused)
{
    struct timespec now;
    for (int lap = 0; lap < 3; lap++) {
        pthread_mutex_lock(&lock);
        clock_gettime(CLOCK_MONOTONIC, &now); /* COUNTS */
        printf("lap %d at %ld\n", lap, now.tv_nsec);
        pthread_mutex_unlock(&lock);
        usleep(100);
    }
    flag = 1;
    return NULL;
}

static void work_in_threads(void)
{
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, count, NULL);
    while (!flag) {} /* SPINS */
    for (int i = 0; i < 2; i++) /* JOINS */
        pthread_join(threads[i], NULL);
}

static void client(struct end *end)
{
    char *page = mmap(NULL, SLOT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *mr = ibv_reg_mr(end->pd, page, SLOT, IBV_ACCESS_LOCAL_WRITE); /* REGISTERS */
    int size = 40;
    pthread_t thread;

    puts("client runs");
    fflush(stdout);
    if (getenv("LOG"))
        fputs("a run\n", fopen(getenv("LOG"), "a"));
    if (is("threads"))
        work_in_threads();
    if (is("refused") && !ibv_create_cq(end->context, 1 << 30, NULL, NULL, 0)) /* REFUSED */
        exit(1);
    if (is("handled"))
        signal(SIGSEGV, on_fault);
    if (is("segv") || is("handled"))
        *nowhere = 1; /* FAULTS */
    if (is("fpe"))
        flag = size / zero; /* DIVIDES */
    if (is("abort"))
        abort(); /* ABORTS */
    if (is("freed")) {
        char *volatile freed = malloc(8);
        free(freed);
        flag = *freed; /* READS */
    }
    if (is("hang")) {
        pthread_mutex_lock(&lock);
        pthread_create(&thread, NULL, contend, NULL);
        for (struct ibv_wc wc; ibv_poll_cq(end->cq, 1, &wc) == 0;) {} /* POLLS */
    }
    if (is("unmapped"))
        munmap(page, SLOT); /* UNMAPS */

    /* These two are only logged, and fail later. */
    post_send(end, mr, page, size); /* POSTS */
    post_send(end, mr, page, is("key") ? 2 * SLOT : size); /* OVERRUNS */
    if (is("deregistered"))
        ibv_dereg_mr(mr); /* DEREGISTERS */
    await_completion(end);
    await_completion(end);
    if (is("twice"))
        ibv_dereg_mr(mr); /* DESTROYS */
    ibv_dereg_mr(mr); /* ENDS */
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    connect_end(&end);
    if (is_server) {
        usleep(1000);
        receive_into(&end, 0);
        receive_into(&end, 1);
        sleep(2);
    } else {
        bug = getenv("BUG");
        client(&end); /* MAIN */
    }
    close_end(&end);
}
