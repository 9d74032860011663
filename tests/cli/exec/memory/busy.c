/* A region that is busy enough for verbsim to map it. It must still behave as private memory. */

#include <linux/futex.h>
#include <pthread.h>

enum { PAGES = 64, SIZE = PAGES * PAGE };

static char *source, *target;
static struct ibv_mr *source_mr, *target_mr;
/* It is opened early and by a roundabout path, which is the one way to see what verbsim has done. */
static int maps;

static int is_moved(void *at)
{
    static char text[1 << 18];
    char start[32];
    size_t length = 0;
    for (ssize_t more; (more = pread(maps, text + length, sizeof text - length - 1, length)) > 0;) length += more;
    text[length] = 0;
    snprintf(start, sizeof start, "%lx-", (uintptr_t)at);
    char *line = strstr(text, start);
    return line && strchr(line, ' ')[4] == 's';
}

static void write_often(char byte)
{
    memset(source, byte, SIZE);
    for (int i = 0; i < 24; i++) {
        post(IBV_WR_RDMA_WRITE, source_mr, source, target_mr, target, SIZE);
        CHECK(next_completion().status == IBV_WC_SUCCESS);
    }
    CHECK(!memcmp(source, target, SIZE));
}

static void begin(char *at, int flags)
{
    set_up();
    CHECK((maps = open("/proc/self/root/proc/self/maps", O_RDONLY)) >= 0);
    source_mr = registered(source = mapped(NULL, PAGES, RW, flags, -1), SIZE, OPEN);
    target_mr = registered(target = at ? at : mapped(NULL, PAGES, RW, flags, -1), SIZE, OPEN);
    write_often(1);
}

static void begin_moved(char *at)
{
    begin(at, MAP_PRIVATE);
    CHECK(is_moved(source) && is_moved((void *)(((uintptr_t)target + PAGE - 1) & -PAGE)));
}

static void private_pages(void) { begin(NULL, MAP_PRIVATE); }
static void shared_pages(void) { begin(NULL, MAP_SHARED); }

static void forked(void)
{
    begin_moved(NULL);
    pid_t child = fork();
    if (!child) _exit(target[9]++ != 1);
    CHECK(!status_of(child) && target[9] == 1);
    write_often(2);
    CHECK(is_moved(target) && !madvise(target, SIZE, MADV_WIPEONFORK));
    write_often(3);
    if (!(child = fork())) _exit(target[9]);
    CHECK(!status_of(child) && target[9] == 3);
}

static void discarded(void)
{
    begin_moved(NULL);
    CHECK(!ibv_dereg_mr(target_mr) && !madvise(target, PAGE, MADV_DONTNEED));
    CHECK(!target[0] && target[PAGE] == 1);
}

static void stale_munmap(void)
{
    begin_moved(NULL);
    strcpy(target + PAGE, "old");
    CHECK(!munmap(target, SIZE) && finds(target_mr, target + PAGE, "old"));
}

/* mremap takes only one mapping, so the parts must have joined again. */
static void grown(void)
{
    char *whole = fresh(PAGES + 4);
    begin_moved(whole + 2 * PAGE);
    char *moved = mremap(whole, SIZE + 4 * PAGE, 100 * SIZE, MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && moved[2 * PAGE] == 1 && !moved[99 * SIZE]);
    CHECK(!store(target_mr, target, "after") && !strcmp(moved + 2 * PAGE, "after"));
}

static void on_the_heap(void)
{
    char *block = malloc(100) ? sbrk(SIZE + 100) : NULL;
    begin_moved(block + 100);
    struct ibv_mr *again = registered(target + 50, 3 * PAGE, OPEN);
    char *edge = (char *)(((uintptr_t)target + 50 + PAGE) & -PAGE) - 3;
    CHECK(!store(again, edge, "across") && finds(target_mr, edge, "across"));
    CHECK(!mprotect(edge + 3, PAGE, PROT_READ) && !strcmp(edge, "across"));
}

static void *wait_for_word(void *word)
{
    CHECK(!syscall(SYS_futex, word, FUTEX_WAIT, 0x01010101, NULL));
    return NULL;
}

static void waited_on(void)
{
    pthread_t waiter;
    begin_moved(NULL);
    CHECK(!pthread_create(&waiter, NULL, wait_for_word, target) && !usleep(100));
    CHECK(!close(open("/proc/self/maps", O_RDONLY)) && !is_moved(target));
    CHECK(syscall(SYS_futex, target, FUTEX_WAKE, 1) == 1 && !pthread_join(waiter, NULL));
}

int main(int argc, char **argv)
{
    RUN(private_pages); RUN(shared_pages); RUN(forked); RUN(discarded); RUN(stale_munmap); RUN(grown);
    RUN(on_the_heap); RUN(waited_on);
    return 2;
}
