/* What Soft-RoCE lacks: on-demand paging, dma-bufs, device memory and XRC. And a cache's monitor. */

#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

enum { ON_DEMAND = OPEN | IBV_ACCESS_ON_DEMAND, SLOW_US = 100 };

static long microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static int store_faults(struct ibv_mr *mr, char *at)
{
    long start = microseconds();
    CHECK(!store(mr, at, "stored") && !strcmp(at, "stored"));
    return microseconds() - start > SLOW_US;
}

static void follows_the_mappings(struct ibv_mr *mr, char *pages)
{
    CHECK(store_faults(mr, pages) && !store_faults(mr, pages));
    mapped(pages, 1, RW, MAP_PRIVATE, -1);
    CHECK(store_faults(mr, pages) && !madvise(pages, PAGE, MADV_DONTNEED));
    CHECK(finds(mr, strcpy(pages, "new"), "new"));
    struct ibv_sge next = { (uintptr_t)pages + PAGE, PAGE, mr->lkey };
    CHECK(!ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &next, 1));
    CHECK(!store_faults(mr, pages + PAGE) && !munmap(pages + PAGE, PAGE));
    CHECK(ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, &next, 1) == EFAULT);
    next.lkey = plain_mr->lkey;
    CHECK(ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &next, 1) == ENOENT);
}

static void explicit_paging(void)
{
    set_up();
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ PAGE, PAGE }));
    char *pages = fresh(2);
    follows_the_mappings(registered(pages, 2 * PAGE, ON_DEMAND), pages);
}

static void implicit_paging(void)
{
    set_up();
    struct ibv_mr *all = registered(NULL, SIZE_MAX, ON_DEMAND);
    follows_the_mappings(all, fresh(2));
    enum { LONG = 100 * PAGE };
    char *from = memset(fresh(100), 7, LONG), *to = fresh(100);
    post(IBV_WR_RDMA_READ, all, to, all, from, LONG);
    CHECK(!next_completion().status && !memcmp(from, to, LONG));
}

static void paging_without_memory(void)
{
    set_up();
    char *page = fresh(1);
    struct ibv_mr *mr = registered(page, PAGE, ON_DEMAND);
    CHECK(!store(mr, page, "there") && !munmap(page, PAGE));
    CHECK(store(mr, page, "gone") == IBV_WC_REM_ACCESS_ERR);
}

static void dma_buf(void)
{
    set_up();
    int fd = file_of(3);
    char *view = mapped(NULL, 3, RW, MAP_SHARED, fd), *iova = (char *)0x70008;
    REFUSED(ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, 999, OPEN), EBADF);
    REFUSED(ibv_reg_dmabuf_mr(pd, 8, PAGE, 0, fd, OPEN), EINVAL);
    REFUSED(ibv_reg_dmabuf_mr(pd, 0, 3 * PAGE + 1, 0, fd, OPEN), EINVAL);
    struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd, PAGE + 8, PAGE, (uintptr_t)iova, fd, OPEN);
    CHECK(mr && !close(fd) && !store(mr, iova, "in") && !strcmp(view + PAGE + 8, "in"));
    strcpy(view + PAGE + 108, "out");
    CHECK(finds(mr, iova + 100, "out") && !ibv_dereg_mr(mr));
}

static void device_memory(void)
{
    set_up();
    struct ibv_device_attr_ex attr;
    CHECK(!ibv_query_device_ex(context, NULL, &attr));
    struct ibv_alloc_dm_attr all = { attr.max_dm_size };
    struct ibv_dm *dm = ibv_alloc_dm(context, &all);
    CHECK(dm && !ibv_alloc_dm(context, &all) && errno == ENOMEM);
    REFUSED(ibv_reg_dm_mr(pd, dm, 64, 64, OPEN), EINVAL);
    struct ibv_mr *mr = ibv_reg_dm_mr(pd, dm, 64, 64, OPEN | IBV_ACCESS_ZERO_BASED);
    char text[4];
    CHECK(mr && !store(mr, NULL, "dm") && !ibv_memcpy_from_dm(text, dm, 64, 4) && !strcmp(text, "dm"));
    CHECK(ibv_free_dm(dm) == EBUSY && !ibv_dereg_mr(mr) && !ibv_free_dm(dm) && ibv_alloc_dm(context, &all));
}

static struct ibv_xrcd *open_domain(int fd, int flags)
{
    struct ibv_xrcd_init_attr init = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags };
    return ibv_open_xrcd(context, &init);
}

/* Makes a shared queue with one receive, and gives its number. */
static uint32_t expect_message(struct ibv_xrcd *xrcd)
{
    struct ibv_srq_init_attr_ex init = {
        .attr = { 2, 1 }, .srq_type = IBV_SRQT_XRC, .pd = pd, .xrcd = xrcd, .cq = cq,
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
    };
    struct ibv_srq *srq = ibv_create_srq_ex(context, &init);
    struct ibv_sge sge = { (uintptr_t)plain, PAGE, plain_mr->lkey };
    struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;
    uint32_t number;
    CHECK(srq && !ibv_post_srq_recv(srq, &wr, &bad) && !ibv_get_srq_num(srq, &number));
    return number;
}

/* The message takes several packets. */
static int send_to(uint32_t srq)
{
    char *text = strcpy(fresh(1), "shared");
    struct ibv_sge sge = { (uintptr_t)text, 3000, registered(text, PAGE, 0)->lkey };
    struct ibv_send_wr *bad, wr = { 1, NULL, &sge, 1, IBV_WR_SEND, .qp_type.xrc.remote_srqn = srq };
    CHECK(!ibv_post_send(near, &wr, &bad));
    struct ibv_wc wc = next_completion();
    return wc.wr_id == 1 ? wc.status : next_completion().status;
}

/* A child makes the receiving QP. That serves both processes, and outlives its maker. */
static void xrc(void)
{
    int file = file_of(0), down[2], up[2];
    uint32_t sender, numbers[2];
    CHECK(!pipe(down) && !pipe(up));
    pid_t child = fork();
    open_device();
    if (!child) {
        CHECK(read(down[0], &sender, 4) == 4);
        struct ibv_qp_init_attr_ex init = {
            .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = open_domain(file, 0),
        };
        CHECK((far = ibv_create_qp_ex(context, &init)));
        link_to(far, sender);
        CHECK(write(up[1], (uint32_t[]){ far->qp_num, expect_message(init.xrcd) }, 8) == 8);
        struct ibv_wc wc = next_completion();
        _exit(wc.status || wc.qp_num != far->qp_num || wc.byte_len != 3000 || strcmp(plain, "shared"));
    }
    REFUSED(open_domain(file, 0), EAGAIN);
    struct ibv_xrcd *xrcd = open_domain(file, O_CREAT), *apart = open_domain(-1, O_CREAT);
    REFUSED(open_domain(file, O_CREAT | O_EXCL), EINVAL);
    CHECK((near = new_qp(IBV_QPT_XRC_SEND)) && write(down[1], &near->qp_num, 4) == 4);
    CHECK(read(up[0], numbers, 8) == 8);
    link_to(near, numbers[0]);
    struct ibv_qp_open_attr open = {
        IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, numbers[0], apart,
        .qp_type = IBV_QPT_XRC_RECV,
    };
    REFUSED(ibv_open_qp(context, &open), EINVAL);
    open.xrcd = xrcd;
    CHECK((far = ibv_open_qp(context, &open)) && ibv_close_xrcd(xrcd) == EBUSY);
    CHECK(!send_to(numbers[1]) && !status_of(child) && !*plain);
    CHECK(!send_to(expect_message(xrcd)) && !strcmp(plain, "shared"));
    CHECK(send_to(expect_message(apart)) == IBV_WC_REM_INV_REQ_ERR && !ibv_destroy_qp(far));
}

static struct ibv_mr *cached;
static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;

static void *evict(void *descriptor)
{
    struct pollfd wait = { *(int *)descriptor, POLLIN };
    struct uffd_msg message;
    CHECK(poll(&wait, 1, -1) == 1 && !pthread_mutex_lock(&cache_lock));
    CHECK(read(wait.fd, &message, sizeof message) == sizeof message && message.event == UFFD_EVENT_UNMAP);
    CHECK(message.arg.remove.start == (uintptr_t)cached->addr && !ibv_dereg_mr(cached));
    cached = NULL;
    CHECK(!pthread_mutex_unlock(&cache_lock));
    return NULL;
}

/* As in libfabric's cache, munmap returns only when the monitor has taken the lock and the event. */
static void monitor(void)
{
    set_up();
    int fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
    char *page = fresh(1);
    struct uffdio_api api = { UFFD_API, UFFD_FEATURE_EVENT_UNMAP };
    struct uffdio_register range = { { (uintptr_t)page, PAGE }, UFFDIO_REGISTER_MODE_MISSING };
    pthread_t thread;
    CHECK(!ioctl(fd, UFFDIO_API, &api) && !ioctl(fd, UFFDIO_REGISTER, &range));
    cached = registered(page, PAGE, OPEN);
    CHECK(!pthread_create(&thread, NULL, evict, &fd) && !munmap(page, PAGE));
    CHECK(!pthread_mutex_lock(&cache_lock) && !cached);
}

/* A registration cache keeps the region of a buffer that is freed once it has been read. */
static void freed_after_a_read(void)
{
    set_up();
    char *page = strcpy(fresh(1), "read");
    post(IBV_WR_RDMA_READ, plain_mr, plain, registered(page, PAGE, OPEN), page, 16);
    CHECK(next_completion().status == IBV_WC_SUCCESS && !strcmp(plain, "read"));
    CHECK(!munmap(page, PAGE) && !sleep(100));
}

int main(int argc, char **argv)
{
    RUN(explicit_paging); RUN(implicit_paging); RUN(paging_without_memory); RUN(dma_buf);
    RUN(device_memory); RUN(xrc); RUN(monitor); RUN(freed_after_a_read);
    return 2;
}
