/* A region keeps the pages that it was registered with. Soft-RoCE passes every case too. */

#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/shm.h>

/* The middle one of three registered pages is replaced, and only that one parts from the region. */
static void outlives(void (*replace)(char *))
{
    set_up();
    char *pages = fresh(3), *middle = strcpy(pages + PAGE, "old");
    struct ibv_mr *mr = registered(pages, 3 * PAGE, OPEN);
    replace(middle);
    strcpy(middle, "new");
    CHECK(finds(mr, middle, "old") && !store(mr, middle, "unseen") && finds(mr, middle, "unseen"));
    CHECK(!store(mr, pages, "first") && !store(mr, middle + PAGE, "last"));
    CHECK(!strcmp(pages, "first") && !strcmp(middle, "new") && !strcmp(middle + PAGE, "last"));
}

static void map_over(char *page) { mapped(page, 1, RW, MAP_PRIVATE, -1); }
static void unmap(char *page) { CHECK(!syscall(SYS_munmap, page, PAGE)), map_over(page); }
static void discard(char *page) { CHECK(!madvise(page, PAGE, MADV_DONTNEED)); }
static void move_over(char *page) { CHECK(mremap(fresh(1), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page) == page); }

static void stale_mmap(void) { outlives(map_over); }
static void stale_munmap(void) { outlives(unmap); }
static void stale_madvise(void) { outlives(discard); }
static void stale_mremap(void) { outlives(move_over); }

static void stale_brk(void)
{
    set_up();
    char *top = (char *)sbrk(64 * PAGE) + 32 * PAGE;
    free(malloc(1));
    struct ibv_mr *mr = registered(strcpy(top, "old"), PAGE, OPEN);
    CHECK(sbrk(-64 * PAGE) != (void *)-1 && sbrk(64 * PAGE) != (void *)-1);
    CHECK(finds(mr, strcpy(top, "new"), "old"));
}

static void stale_shmdt(void)
{
    set_up();
    int id = shmget(IPC_PRIVATE, PAGE, 0600);
    char *segment = shmat(id, NULL, 0);
    struct ibv_mr *mr = registered(strcpy(segment, "old"), PAGE, OPEN);
    CHECK(!shmctl(id, IPC_RMID, NULL) && !shmdt(segment) && finds(mr, segment, "old"));
}

static void evicted_in_time(void)
{
    set_up();
    char *page = strcpy(fresh(1), "old");
    struct ibv_mr *old = registered(page, PAGE, OPEN);
    unmap(page);
    CHECK(finds(registered(strcpy(page, "new"), PAGE, OPEN), page, "new") && !ibv_dereg_mr(old));
}

static void moved_and_protected(void)
{
    set_up();
    char *page = fresh(1), *home = fresh(2);
    struct ibv_mr *mr = registered(page, PAGE, OPEN);
    CHECK(mremap(page, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, home) == home);
    CHECK(!store(mr, page, "moved") && !strcmp(home, "moved"));
    CHECK(!mprotect(home, PAGE, PROT_READ) && !store(mr, page, "forced") && !strcmp(home, "forced"));
}

static void shared_in_other_ways(void)
{
    set_up();
    int fd = file_of(1);
    char *first = mapped(NULL, 1, RW, MAP_SHARED, fd), text[16];
    struct ibv_mr *mr = registered(first, PAGE, OPEN);
    map_over(first);
    CHECK(!store(mr, first, "by file") && pread(fd, text, 16, 0) == 16 && !strcmp(text, "by file"));
    char *reader = mapped(NULL, 1, PROT_READ, MAP_SHARED, fd);
    CHECK(!close(fd) && !store(mr, first, "read only") && !strcmp(reader, "read only") && !*first);
}

static void shared_with_a_child(void)
{
    int ends[2];
    char *page = mapped(NULL, 1, RW, MAP_SHARED, -1), byte;
    CHECK(!pipe(ends));
    pid_t child = fork();
    if (!child)
        _exit(read(ends[0], &byte, 1) != 1 || strcmp(page, "for you"));
    set_up();
    struct ibv_mr *mr = registered(page, PAGE, OPEN);
    CHECK(!munmap(page, PAGE) && !store(mr, page, "for you"));
    CHECK(write(ends[1], "", 1) == 1 && !status_of(child));
}

/* A READ through one mapping finds what the WRITE before it stored through another. */
static void registered_twice(void)
{
    set_up();
    int fd = file_of(1);
    char *one = mapped(NULL, 1, RW, MAP_SHARED, fd), *other = mapped(NULL, 1, RW, MAP_SHARED, fd);
    struct ibv_mr *written = registered(one, PAGE, OPEN), *read = registered(other, PAGE, OPEN);
    post(IBV_WR_RDMA_WRITE, plain_mr, strcpy(plain, "ordered"), written, one, 16);
    post(IBV_WR_RDMA_READ, plain_mr, plain + 64, read, other, 16);
    usleep(100000);
    CHECK(!next_completion().status && !next_completion().status && !strcmp(plain + 64, "ordered"));
}

static void protections(void)
{
    open_device();
    char *pages = fresh(3);
    CHECK(!mprotect(pages + PAGE, PAGE, PROT_READ) && !mprotect(pages + 2 * PAGE, PAGE, PROT_NONE));
    registered(pages, 2 * PAGE, IBV_ACCESS_REMOTE_READ);
    REFUSED(ibv_reg_mr(pd, pages, PAGE + 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
    REFUSED(ibv_reg_mr(pd, pages, PAGE + 1, IBV_ACCESS_MW_BIND), EFAULT);
    REFUSED(ibv_reg_mr(pd, pages, 2 * PAGE + 1, 0), EFAULT);
    REFUSED(ibv_reg_mr(pd, mapped(NULL, 3, RW, MAP_PRIVATE, file_of(2)), 3 * PAGE, 0), EFAULT);
}

/* Each region counts every page that it touches, whether or not another has it too. */
static void locked_memory(void)
{
    drop_privilege();
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 5 * PAGE, 6 * PAGE }));
    open_device();
    char *pages = fresh(2);
    struct ibv_mr *first = registered(pages + PAGE - 1, 2, OPEN);
    registered(pages, 2 * PAGE, OPEN);
    REFUSED(ibv_reg_mr(pd, pages, 1, OPEN), ENOMEM);
    CHECK(!ibv_dereg_mr(first) && registered(pages, 2 * PAGE, OPEN));
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 7 * PAGE, 7 * PAGE }) && errno == EPERM);
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 6 * PAGE, 6 * PAGE }) && registered(pages, 1, OPEN));
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
    REFUSED(ibv_reg_mr(pd, pages, 1, OPEN), EPERM);
}

static int child_has(char *page)
{
    pid_t child = fork();
    if (!child)
        _exit(msync(page, PAGE, MS_ASYNC) != 0);
    int status = status_of(child);
    CHECK(WIFEXITED(status));
    return !WEXITSTATUS(status);
}

static void fork_copies(void)
{
    set_up();
    CHECK(child_has(plain) && finds(plain_mr, strcpy(plain + 64, "own"), "own"));
}

static void fork_init_withholds(void)
{
    CHECK(!ibv_fork_init());
    set_up();
    char *page = fresh(1);
    struct ibv_mr *one = registered(page, 8, OPEN), *other = registered(page + 8, 8, OPEN);
    CHECK(!child_has(page) && !ibv_dereg_mr(one) && !child_has(page));
    CHECK(!ibv_dereg_mr(other) && child_has(page));
    registered(malloc(100), 100, OPEN);
    CHECK(!system("true") && !child_has(plain));
}

int main(int argc, char **argv)
{
    RUN(stale_mmap); RUN(stale_munmap); RUN(stale_madvise); RUN(stale_mremap); RUN(stale_brk);
    RUN(stale_shmdt); RUN(evicted_in_time); RUN(moved_and_protected); RUN(shared_in_other_ways);
    RUN(shared_with_a_child); RUN(registered_twice); RUN(protections); RUN(locked_memory);
    RUN(fork_copies); RUN(fork_init_withholds);
    return 2;
}
