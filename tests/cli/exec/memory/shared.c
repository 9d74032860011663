/* Pinned pages of shared memory: they take writes while the run can see them, and only then. */

#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/uio.h>

static char *shared(int pages, int protection, int fd) { return mapped(NULL, pages, protection, MAP_SHARED, fd); }

static int named(const char *path, int pages)
{
    int fd = open(path, O_CREAT | O_RDWR, 0600);
    CHECK(!ftruncate(fd, pages * PAGE));
    return fd;
}

static char *mapped_and_closed(int fd, int pages)
{
    char *start = shared(pages, RW, fd);
    CHECK(!close(fd));
    return start;
}

static int mappings_of(const char *name)
{
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        count += !!strstr(line, name);
    return fclose(maps), count;
}

/* The second write starts in a page that can still be written, and ends in one that cannot. */
static void takes_writes_when_closed(char *pages)
{
    struct ibv_mr *mr = registered(pages, 2 * PAGE, OPEN);
    char *second = pages + PAGE;
    CHECK(!mprotect(second, PAGE, PROT_READ) && !store(mr, second, "read only") && !strcmp(second, "read only"));
    CHECK(!store(mr, second - 4, "across two") && !strcmp(second - 4, "across two"));
    CHECK(!mprotect(pages, 2 * PAGE, PROT_NONE) && !store(mr, pages, "closed") && finds(mr, pages, "closed"));
    CHECK(!mprotect(pages, 2 * PAGE, RW) && !strcmp(pages, "closed") && !ibv_dereg_mr(mr));
}

static void protected(void)
{
    set_up();
    takes_writes_when_closed(shared(2, RW, -1));
    takes_writes_when_closed(shared(2, RW, file_of(2)));
    takes_writes_when_closed(mapped_and_closed(file_of(2), 2));
    takes_writes_when_closed(mapped_and_closed(named("/dev/shm/pages", 2), 2));
    int id = shmget(IPC_PRIVATE, 2 * PAGE, 0600);
    char *segment = shmat(id, NULL, 0);
    CHECK(!shmctl(id, IPC_RMID, NULL));
    takes_writes_when_closed(segment);
}

static void protected_with_a_descriptor(void)
{
    set_up();
    takes_writes_when_closed(shared(2, RW, file_of(2)));
}

static void protected_and_sealed(void)
{
    set_up();
    int fd = memfd_create("sealed", MFD_ALLOW_SEALING);
    CHECK(!ftruncate(fd, PAGE));
    char *page = shared(1, RW, fd);
    struct ibv_mr *mr = registered(page, PAGE, OPEN);
    CHECK(!fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) && !mprotect(page, PAGE, PROT_READ));
    CHECK(!store(mr, page, "sealed") && !strcmp(page, "sealed"));
}

static void protected_over_and_over(void)
{
    set_up();
    for (int round = 0; round < 10; round++) {
        char *pages = shared(2, RW, -1);
        takes_writes_when_closed(pages);
        CHECK(!munmap(pages, 2 * PAGE) && mappings_of("/dev/zero") <= 2);
    }
}

static void only_a_reader_is_left(void)
{
    set_up();
    int fd = file_of(1);
    char *reader = shared(1, PROT_READ, fd), *page = mapped_and_closed(fd, 1);
    struct ibv_mr *mr = registered(page, PAGE, OPEN);
    CHECK(!munmap(page, PAGE) && !store(mr, page, "still seen") && !strcmp(reader, "still seen"));
}

static void only_a_child_reads(void)
{
    int ends[2];
    char *page = shared(1, RW, -1), byte;
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    pid_t child = fork();
    if (!child) {
        CHECK(read(ends[0], &byte, 1) == 1 && !mprotect(page, PAGE, PROT_READ) && write(ends[0], "", 1) == 1);
        _exit(read(ends[0], &byte, 1) != 1 || strcmp(page, "for you"));
    }
    set_up();
    struct ibv_mr *mr = registered(page, PAGE, OPEN);
    CHECK(!munmap(page, PAGE) && write(ends[1], "", 1) == 1 && read(ends[1], &byte, 1) == 1);
    CHECK(!store(mr, page, "for you") && write(ends[1], "", 1) == 1 && !status_of(child));
}

static void detached_for_a_while(void)
{
    set_up();
    struct shmid_ds status;
    int id = shmget(IPC_PRIVATE, PAGE, 0600);
    char *first = strcpy(shmat(id, NULL, 0), "before");
    struct ibv_mr *mr = registered(first, PAGE, OPEN);
    CHECK(!shmdt(first) && finds(mr, first, "before") && !store(mr, first, "meanwhile"));
    CHECK(!shmctl(id, IPC_STAT, &status) && !status.shm_nattch);
    char *second = shmat(id, NULL, SHM_RDONLY);
    CHECK(!shmctl(id, IPC_RMID, NULL) && !strcmp(second, "meanwhile"));
    CHECK(!store(mr, first, "after") && !strcmp(second, "after"));
}

static void renamed(void)
{
    set_up();
    char *page = mapped_and_closed(named("/dev/shm/one", 1), 1);
    struct ibv_mr *mr = registered(page, PAGE, OPEN);
    CHECK(!munmap(page, PAGE) && !rename("/dev/shm/one", "/dev/shm/two") && !store(mr, page, "renamed"));
    CHECK(!link("/dev/shm/two", "/dev/shm/three") && !unlink("/dev/shm/two") && !store(mr, page + 16, "linked"));
    char *again = shared(1, PROT_READ, open("/dev/shm/three", O_RDONLY));
    CHECK(!strcmp(again, "renamed") && !strcmp(again + 16, "linked"));
}

static void descriptor_on_its_way(void)
{
    set_up();
    int ends[2], fd = file_of(1);
    char *page = shared(1, RW, fd), byte = 0;
    struct ibv_mr *mr = registered(page, PAGE, OPEN);
    struct { struct cmsghdr header; int fd; } rights = { { CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS }, fd };
    struct msghdr message = { NULL, 0, &(struct iovec){ &byte, 1 }, 1, &rights, sizeof rights };
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && sendmsg(ends[0], &message, 0) == 1);
    CHECK(!close(fd) && !munmap(page, PAGE) && !store(mr, page, "in the post"));
    CHECK(recvmsg(ends[1], &message, 0) == 1 && !strcmp(shared(1, RW, rights.fd), "in the post"));
}

/* A page that is cut only in part stays, and so does one that a call fails to cut. */
static void cut_nearby(void)
{
    set_up();
    int fd = named("/dev/shm/pages", 3), hole = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    char *pages = shared(3, RW, fd);
    struct ibv_mr *mr = registered(pages, 2 * PAGE, OPEN);
    CHECK(!fallocate(fd, hole, 1, 2 * PAGE - 2) && !fallocate(fd, 0, 0, 4 * PAGE));
    CHECK(!madvise(pages + 2 * PAGE, PAGE, MADV_REMOVE) && !ftruncate(fd, PAGE + 100));
    CHECK(ftruncate(open("/dev/shm/pages", O_RDONLY), 0) && !ftruncate(file_of(1), 0));
    CHECK(!store(mr, pages, "first") && !store(mr, pages + PAGE, "second"));
    CHECK(!strcmp(pages, "first") && !strcmp(pages + PAGE, "second"));
}

static int file;

/* The last of two registered pages, which start a page into their file, parts from the region. */
static void loses_a_page(const char *path, void (*cut)(const char *, char *), int first_stays)
{
    set_up();
    char *first = shared(3, RW, file = named(path, 3)) + PAGE, *last = strcpy(first + PAGE, "old");
    struct ibv_mr *mr = registered(first, 2 * PAGE, OPEN);
    cut(path, last);
    CHECK(!ftruncate(file, 3 * PAGE) && finds(mr, last, "old") && !store(mr, last, "unseen") && !*last);
    CHECK(!store(mr, first, "first") && !strcmp(first, first_stays ? "first" : ""));
}

static void shorten(const char *path, char *page) { CHECK(!ftruncate(file, 2 * PAGE)); }
static void shorten_by_path(const char *path, char *page) { CHECK(!truncate(path, 2 * PAGE)); }
static void empty(const char *path, char *page) { CHECK(open(path, O_RDWR | O_TRUNC) >= 0); }

static void punch(const char *path, char *page)
{
    CHECK(!fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 2 * PAGE - 1, PAGE + 1));
}

static void remove_in_a_child(const char *path, char *page)
{
    pid_t child = fork();
    if (!child)
        _exit(madvise(shared(3, RW, file) + 2 * PAGE, PAGE, MADV_REMOVE));
    CHECK(!status_of(child));
}

static void attach_over(const char *path, char *page)
{
    int id = shmget(IPC_PRIVATE, 1, 0600);
    CHECK(shmat(id, page, SHM_REMAP) == page && !shmctl(id, IPC_RMID, NULL));
}

static void stale_ftruncate(void) { loses_a_page("/dev/shm/pages", shorten, 1); }
static void stale_truncate(void) { loses_a_page("/dev/shm/pages", shorten_by_path, 1); }
static void stale_open(void) { loses_a_page("pages", empty, 0); }
static void stale_fallocate(void) { loses_a_page("/dev/shm/pages", punch, 1); }
static void stale_madvise(void) { loses_a_page("/dev/shm/pages", remove_in_a_child, 1); }

static void stale_shmat(void)
{
    set_up();
    char *pages = strcpy(fresh(2), "old");
    struct ibv_mr *mr = registered(pages, 2 * PAGE, OPEN);
    attach_over(NULL, pages);
    CHECK(finds(mr, pages, "old") && !store(mr, pages, "unseen") && !*pages);
    CHECK(!store(mr, pages + PAGE, "last") && !strcmp(pages + PAGE, "last"));
}

/* The mapping that is kept for the adapter is none of the program's. */
static void stale_munmap(void)
{
    set_up();
    char *page = shared(1, RW, -1);
    struct ibv_mr *mr = registered(page, PAGE, OPEN);
    CHECK(!mprotect(page, PAGE, PROT_READ) && !store(mr, page, "old"));
    CHECK(!munmap(page, PAGE) && finds(mr, page, "old"));
}

static void stale_process_madvise(void)
{
    set_up();
    char *pages = strcpy(fresh(2), "old");
    struct ibv_mr *mr = registered(pages, 2 * PAGE, OPEN);
    struct iovec list[] = { { pages, PAGE }, { (void *)PAGE, PAGE }, { pages + PAGE, PAGE } };
    CHECK(syscall(SYS_process_madvise, syscall(SYS_pidfd_open, getpid(), 0), list, 3, MADV_DONTNEED, 0) == PAGE);
    CHECK(finds(mr, pages, "old") && !store(mr, pages, "unseen") && !*pages);
    CHECK(!store(mr, pages + PAGE, "last") && !strcmp(pages + PAGE, "last"));
}

/* A hole spares a private mapping's copies, and a shorter file does not. */
static void stale_creat(void)
{
    set_up();
    char *first = mapped(NULL, 3, RW, MAP_PRIVATE, file = named("/dev/shm/pages", 3)) + PAGE;
    char *last = strcpy(first + PAGE, "old");
    struct ibv_mr *mr = registered(first, 2 * PAGE, OPEN);
    punch(NULL, last);
    CHECK(!store(mr, last, "seen") && !strcmp(last, "seen") && creat("/dev/shm/pages", 0600) >= 0);
    CHECK(!ftruncate(file, 3 * PAGE) && finds(mr, last, "seen") && !store(mr, last, "unseen") && !*last);
}

static void rearranged(void)
{
    set_up();
    char *pages = shared(2, RW, file_of(2));
    struct ibv_mr *mr = registered(pages, PAGE, OPEN);
    CHECK(!remap_file_pages(pages, PAGE, 0, 1, 0) && !remap_file_pages(pages + PAGE, PAGE, 0, 0, 0));
    CHECK(!store(mr, pages, "moved") && !*pages && !strcmp(pages + PAGE, "moved"));
}

static void heeds_protection(char *page)
{
    set_up();
    struct ibv_mr *mr = registered(page, PAGE, OPEN | IBV_ACCESS_ON_DEMAND);
    CHECK(!store(mr, page, "before") && !mprotect(page, PAGE, PROT_READ) && finds(mr, page, "before"));
    CHECK(store(mr, page, "after") == IBV_WC_REM_ACCESS_ERR && !strcmp(page, "before"));
}

static void on_demand_shared(void) { heeds_protection(shared(1, RW, -1)); }
static void on_demand_private(void) { heeds_protection(fresh(1)); }

int main(int argc, char **argv)
{
    RUN(protected); RUN(protected_with_a_descriptor); RUN(protected_and_sealed); RUN(protected_over_and_over);
    RUN(only_a_reader_is_left); RUN(only_a_child_reads); RUN(detached_for_a_while); RUN(renamed);
    RUN(descriptor_on_its_way); RUN(cut_nearby); RUN(stale_ftruncate);
    RUN(stale_truncate); RUN(stale_open); RUN(stale_fallocate); RUN(stale_madvise); RUN(stale_shmat);
    RUN(stale_munmap); RUN(stale_process_madvise); RUN(on_demand_shared); RUN(on_demand_private);
    RUN(stale_creat); RUN(rearranged);
    return 2;
}
