// What differs from run to run on a real machine. Each case prints a line for each source.
#include "check.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/times.h>

static void *print_id(void *unused) { return printf("thread %d\n", gettid()), NULL; }

CASE(randomness) {
    uint64_t bytes;
    char name[] = "/tmp/name-XXXXXX";
    CHECK(getrandom(&bytes, 8, 0) == 8);
    printf("getrandom %lx\n", bytes);
    CHECK(read(open("/dev/urandom", O_RDONLY), &bytes, 8) == 8);
    printf("urandom %lx\n", bytes);
    printf("AT_RANDOM %lx\n", *(uint64_t *)getauxval(AT_RANDOM));
    CHECK(mkstemp(name) >= 0 && unlink(name) == 0);
    puts(name);
    // The scheduler answers it, so the processor need not have it.
    asm volatile("rdrand %0" : "=r"(bytes) : : "cc");
    printf("rdrand %lx\n", bytes);
}

CASE(identities) {
    printf("process %d, parent %d\n", getpid(), getppid());
    pthread_join(start(print_id, 0), NULL);
    fflush(stdout);
    CHECK(system("echo child $$; cat /proc/sys/kernel/random/uuid /proc/uptime /proc/loadavg") == 0);
}

CASE(output_through_a_terminal) {
    int master = posix_openpt(O_RDWR | O_NOCTTY), epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    CHECK(unlockpt(master) == 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, master, &event) == 0);
    int slave = open(ptsname(master), O_RDWR | O_NOCTTY);
    char bytes[64];
    for (int round = 0; round < 300; round++) {
        for (int line = 0; line < 3; line++) CHECK(write(slave, "a\n", 2) == 2);
        CHECK(epoll_wait(epoll, &event, 1, 0) == 1 && read(master, bytes, sizeof bytes) == 9);
    }
}

CASE(accounts) {
    struct rusage used;
    struct tms ticks;
    struct stat file;
    for (volatile int work = 0; work < 5000000; work++) {}
    CHECK(getrusage(RUSAGE_SELF, &used) == 0);
    printf("%ld us, %ld faults, %ld switches\n", used.ru_utime.tv_usec, used.ru_minflt, used.ru_nivcsw);
    printf("%ld ticks, clock %ld, processor %d\n", times(&ticks), clock(), sched_getcpu());
    sleep(100);
    FILE *written = tmpfile();
    CHECK(write(fileno(written), "x", 1) == 1 && fstat(fileno(written), &file) == 0);
    CHECK(file.st_mtime == time(NULL));
    printf("written at %ld.%09ld\n", file.st_mtime, file.st_mtim.tv_nsec);
}

CASE(a_file_is_the_same_by_name_and_by_descriptor) {
    struct stat named = {0}, opened = {0};
    CHECK(stat("/etc/passwd", &named) == 0 && fstat(open("/etc/passwd", O_RDONLY), &opened) == 0);
    CHECK(!memcmp(&named, &opened, sizeof named) && fstat(999, &opened) == -1 && errno == EBADF);
}

CASE(addresses) {
    int local;
    printf("%p %p %p\n", &local, malloc(1), mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

CASE(sleep_and_tell_the_time) {
    TAKES(100, sleep(100));
    printf("%ld\n", time(NULL));
}
