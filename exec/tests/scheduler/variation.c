// What differs from run to run on a real machine. Each case prints a line for each source.
#include "check.h"

#include <dirent.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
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
    // Where descriptors cannot be copied, as in a container, the kernel passes bytes on in its own time.
    int is_prompt = syscall(SYS_pidfd_getfd, -1, 0, 0) == -1 && errno == EBADF;
    for (int round = 0; round < 300; round++) {
        for (int line = 0; line < 3; line++) CHECK(write(slave, "a\n", 2) == 2);
        if (is_prompt) CHECK(epoll_wait(epoll, &event, 1, 0) == 1 && read(master, bytes, sizeof bytes) == 9);
        for (int left = is_prompt ? 0 : 9, len; left > 0; left -= len) CHECK((len = read(master, bytes, left)) > 0);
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

static ino_t inode_of(int fd) {
    struct stat file;
    CHECK(fstat(fd, &file) == 0);
    return file.st_ino;
}

CASE(inodes) {
    char link[64] = "", path[128], expected[64];
    ino_t last = 0;
    sprintf(path, "/dev/fd/%d", ends[0]), sprintf(expected, "pipe:[%lu]", inode_of(ends[0]));
    CHECK(readlink(path, link, sizeof link) > 0 && !strcmp(link, expected) && inode_of(ends[0]) == inode_of(ends[1]));
    printf("%s, socket %lu, ", link, inode_of(socket(AF_INET, SOCK_STREAM, 0)));
    printf("namespace %lu\n", inode_of(open("/proc/self/ns/ipc", O_RDONLY)));
    // A disk often gives a new file the inode of the last that it removed.
    for (int round = 0; round < 6; round++) {
        strcpy(path, round % 2 ? "/dev/shm/XXXXXX" : "/tmp/XXXXXX");
        int fd = mkstemp(path);
        CHECK(unlink(path) == 0 && inode_of(fd) > last);
        printf("file %lu\n", last = inode_of(fd)), close(fd);
    }
    int memory = memfd_create("mapped", 0);
    CHECK(mmap(NULL, 1, PROT_READ, MAP_SHARED, memory, 0) != MAP_FAILED);
    sprintf(path, "grep -q ' %lu .*memfd:mapped' /proc/%d/maps", inode_of(memory), getpid());
    CHECK(system(path) == 0);
}

CASE(first_terminal) { puts(ptsname(posix_openpt(O_RDWR | O_NOCTTY))); }

CASE(a_folder_is_read_in_order_while_it_changes) {
    enum { COUNT = 3000 };
    char path[] = "/tmp/folder-XXXXXX", name[32];
    DIR *folder = opendir(mkdtemp(path));
    int fd = dirfd(folder);
    for (int n = 0; n < COUNT; n++) {
        sprintf(name, "file-%04d", n * 7 % COUNT);
        CHECK(mknodat(fd, name, S_IFREG | 0600, 0) == 0);
    }
    CHECK(syscall(SYS_getdents64, fd, name, 8) == -1 && errno == EINVAL);
    CHECK(syscall(SYS_getdents, fd, name, 24) == 24 && !strcmp(name + 18, ".") && name[23] == DT_DIR);
    CHECK(!strcmp(readdir(folder)->d_name, ".."));
    long start = telldir(folder);
    for (int removes = 0; removes < 2; removes++, seekdir(folder, start)) {
        for (int n = 0; n < COUNT; n++) {
            struct dirent *entry = readdir(folder);
            struct stat file;
            sprintf(name, "file-%04d", n);
            CHECK(entry && !strcmp(entry->d_name, name) && entry->d_type == DT_REG);
            CHECK(removes ? !unlinkat(fd, name, 0) : !fstatat(fd, name, &file, 0) && file.st_ino == entry->d_ino);
        }
        CHECK(!readdir(folder));
    }
    rewinddir(folder);
    CHECK(readdir(folder) && readdir(folder) && !readdir(folder) && rmdir(path) == 0);
}

CASE(system_v_objects) {
    struct shmid_ds segment;
    struct semid_ds set;
    struct msqid_ds queue;
    int ids[] = {shmget(77, 1, IPC_CREAT | 0600), semget(77, 1, IPC_CREAT | 0600), msgget(77, IPC_CREAT | 0600)};
    CHECK(!semctl(ids[1], 0, IPC_STAT, &set) && !set.sem_otime && !semop(ids[1], &(struct sembuf){0, 1}, 1));
    CHECK(!shmctl(ids[0], IPC_STAT, &segment) && !semctl(ids[1], 0, IPC_STAT, &set) && !msgctl(ids[2], IPC_STAT, &queue));
    CHECK(segment.shm_perm.__key == 77 && segment.shm_segsz == 1 && !segment.shm_atime && !queue.msg_stime);
    CHECK(segment.shm_ctime == time(NULL) && set.sem_otime == time(NULL) && queue.msg_ctime == time(NULL));
}

static long resident_pages(int statm) {
    char text[128] = "";
    CHECK(pread(statm, text, sizeof text, 0) > 0);
    return atol(strchr(text, ' '));
}

CASE(memory_use) {
    int statm = openat(open("/proc", O_RDONLY), "self/statm", O_RDONLY);
    long before = resident_pages(statm);
    memset(mmap(NULL, 1000 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 1000 * 4096);
    CHECK(resident_pages(statm) == before + 1000);
    CHECK(system("grep -E '^(Vm|Rss)' /proc/$$/status; cut -d' ' -f24 /proc/$$/stat; grep -A24 heap /proc/$$/smaps") == 0);
}

CASE(addresses) {
    int local;
    printf("%p %p %p\n", &local, malloc(1), mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

CASE(sleep_and_tell_the_time) {
    TAKES(100, sleep(100));
    printf("%ld\n", time(NULL));
}
