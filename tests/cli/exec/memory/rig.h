/* What the programs of this folder start with. Each runs the case that its argument names. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "%s: %s (%m)\n", __func__, #holds), exit(1)))
#define REFUSED(call, number) CHECK(!(call) && errno == (number))
#define RUN(name) if (!strcmp(argv[1], #name)) return name(), 0

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE };
enum { OPEN = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

struct ibv_context *context;
struct ibv_pd *pd;
struct ibv_cq *cq;
/* Connected to each other. */
struct ibv_qp *near, *far;
/* A page that nothing happens to. */
char *plain;
struct ibv_mr *plain_mr;

char *mapped(void *at, size_t pages, int protection, int flags, int fd)
{
    flags |= (at ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0);
    char *start = mmap(at, pages * PAGE, protection, flags, fd, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

char *fresh(size_t pages) { return mapped(NULL, pages, RW, MAP_PRIVATE, -1); }

int file_of(size_t pages)
{
    int fd = memfd_create("pages", 0);
    CHECK(!ftruncate(fd, pages * PAGE));
    return fd;
}

struct ibv_mr *registered(void *at, size_t length, int access)
{
    struct ibv_mr *mr = ibv_reg_mr(pd, at, length, access);
    CHECK(mr);
    return mr;
}

void link_to(struct ibv_qp *qp, uint32_t peer)
{
    struct ibv_port_attr port;
    CHECK(!ibv_query_port(context, 1, &port));
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = OPEN, .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer, .max_rd_atomic = 1, .max_dest_rd_atomic = 1, .min_rnr_timer = 8,
        .timeout = 14, .retry_cnt = 2, .rnr_retry = 7,
        .ah_attr = { { .sgid_index = 1, .hop_limit = 1 }, port.lid, .is_global = !port.lid, .port_num = 1 },
    };
    CHECK(port.lid || !ibv_query_gid(context, 1, 1, &attr.ah_attr.grh.dgid));
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                         IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                         IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

struct ibv_qp *new_qp(enum ibv_qp_type type)
{
    struct ibv_qp_init_attr init = { NULL, cq, cq, NULL, { 4, 4, 1, 1 }, type, .sq_sig_all = 1 };
    return ibv_create_qp(pd, &init);
}

void open_device(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
    CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 64, NULL, NULL, 0)));
    plain_mr = registered(plain = fresh(1), PAGE, OPEN);
}

void set_up(void)
{
    open_device();
    CHECK((near = new_qp(IBV_QPT_RC)) && (far = new_qp(IBV_QPT_RC)));
    link_to(near, far->qp_num);
    link_to(far, near->qp_num);
}

struct ibv_wc next_completion(void)
{
    struct ibv_wc wc;
    while (!ibv_poll_cq(cq, 1, &wc)) {}
    return wc;
}

void post(int opcode, struct ibv_mr *own, void *local, struct ibv_mr *peers, void *remote, uint32_t length)
{
    struct ibv_sge sge = { (uintptr_t)local, length, own->lkey };
    struct ibv_send_wr *bad, wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = opcode, .wr.rdma = { (uintptr_t)remote, peers->rkey },
    };
    CHECK(!ibv_post_send(near, &wr, &bad));
}

/* Has the adapter write a short text there, and gives the status. */
int store(struct ibv_mr *mr, void *at, const char *text)
{
    post(IBV_WR_RDMA_WRITE, plain_mr, strcpy(plain, text), mr, at, 16);
    return next_completion().status;
}

/* Whether the adapter reads this text there. */
int finds(struct ibv_mr *mr, void *at, const char *text)
{
    post(IBV_WR_RDMA_WRITE, mr, at, plain_mr, strcpy(plain, "?"), 16);
    return next_completion().status == IBV_WC_SUCCESS && !strcmp(plain, text);
}

/* Root may lock any amount of memory. */
void drop_privilege(void)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[2] = { 0 };
    CHECK(!syscall(SYS_capset, &header, none));
}

int status_of(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}
