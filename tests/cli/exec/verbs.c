/* What libibverbs's manual promises, and neither the conformance suite nor Debian's tools try. */

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #holds), exit(1)))

enum { DEPTH = 4, QKEY = 7, GRH = 40, SLOT = 256, ACCESS = IBV_ACCESS_LOCAL_WRITE };

static struct ibv_context *context;
static struct ibv_port_attr port;
static struct ibv_pd *pd;
static struct ibv_cq_ex *cq;
static struct ibv_mr *mr;
static struct ibv_ah *self;
static char memory[4096] __attribute__((aligned(4096)));
/* The region is known by this address, and not by its own. */
static const uint64_t IOVA = 0x5000;

static struct ibv_qp *datagram_qp(void)
{
    struct ibv_qp_init_attr_ex init = {
        .send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq),
        .cap = { DEPTH, DEPTH, 1, 1, 16 }, .qp_type = IBV_QPT_UD, .pd = pd,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
    };
    struct ibv_qp *qp = ibv_create_qp_ex(context, &init);
    struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };
    CHECK(qp);
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN) && qp->state == IBV_QPS_RTS);
    return qp;
}

/* Posts one receive more than fits. Each has a slot of the memory, and that slot's number. */
static void fill_receives(struct ibv_qp *qp)
{
    struct ibv_sge sges[DEPTH + 1];
    struct ibv_recv_wr wrs[DEPTH + 1], *bad = NULL;
    for (int n = 0; n <= DEPTH; n++) {
        sges[n] = (struct ibv_sge){ IOVA + n * SLOT, SLOT, mr->lkey };
        wrs[n] = (struct ibv_recv_wr){ n, n < DEPTH ? &wrs[n + 1] : NULL, &sges[n], 1 };
    }
    CHECK(ibv_post_recv(qp, wrs, &bad) == ENOMEM && bad == &wrs[DEPTH]);
}

static void add_send(struct ibv_qp_ex *qp, struct ibv_ah *ah, const char *text)
{
    qp->wr_flags = 0;
    ibv_wr_send(qp);
    ibv_wr_set_ud_addr(qp, ah, qp->qp_base.qp_num, QKEY);
    ibv_wr_set_inline_data(qp, (void *)text, strlen(text) + 1);
}

static struct ibv_wc received(uint64_t slot, const char *text)
{
    struct ibv_wc wc;
    while (!ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &wc)) {}
    CHECK(wc.status == IBV_WC_SUCCESS && wc.wr_id == slot);
    CHECK(!strcmp(memory + slot * SLOT + GRH, text));
    return wc;
}

static void a_batch_is_posted_whole_or_not_at_all(void)
{
    struct ibv_qp *qp = datagram_qp();
    struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
    fill_receives(qp);

    ibv_wr_start(ex);
    add_send(ex, self, "aborted");
    ibv_wr_abort(ex);

    ibv_wr_start(ex);
    add_send(ex, self, "before");
    add_send(ex, self, "more than sixteen bytes");
    CHECK(ibv_wr_complete(ex) == ENOMEM);

    ibv_wr_start(ex);
    for (int n = 0; n <= DEPTH; n++)
        add_send(ex, self, "too many");
    CHECK(ibv_wr_complete(ex) == ENOMEM);

    char text[] = "first";
    ibv_wr_start(ex);
    add_send(ex, self, text);
    text[0] = 'w';
    add_send(ex, self, text);
    CHECK(!ibv_wr_complete(ex));
    received(0, "first");
    received(1, "wirst");
    CHECK(!ibv_destroy_qp(qp));
}

static void an_extended_poll_reads_each_member(void)
{
    struct ibv_qp *qp = datagram_qp();
    struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
    struct ibv_data_buf parts[] = { { "two ", 4 }, { "parts", 6 } };
    struct ibv_poll_cq_attr attr = {};
    fill_receives(qp);
    CHECK(ibv_start_poll(cq, &attr) == ENOENT);

    ibv_wr_start(ex);
    ibv_wr_send_imm(ex, 0x01020304);
    ibv_wr_set_ud_addr(ex, self, qp->qp_num, QKEY);
    ibv_wr_set_inline_data_list(ex, 2, parts);
    CHECK(!ibv_wr_complete(ex));

    while (ibv_start_poll(cq, &attr) == ENOENT) {}
    CHECK(cq->status == IBV_WC_SUCCESS && cq->wr_id == 0 && !strcmp(memory + GRH, "two parts"));
    CHECK(ibv_wc_read_opcode(cq) == IBV_WC_RECV && ibv_wc_read_byte_len(cq) == GRH + 10);
    CHECK(ibv_wc_read_wc_flags(cq) == (IBV_WC_GRH | IBV_WC_WITH_IMM));
    CHECK(ibv_wc_read_imm_data(cq) == 0x01020304 && ibv_wc_read_slid(cq) == port.lid);
    CHECK(ibv_wc_read_qp_num(cq) == qp->qp_num && ibv_wc_read_src_qp(cq) == qp->qp_num);
    CHECK(ibv_next_poll(cq) == ENOENT);
    ibv_end_poll(cq);
    CHECK(!ibv_destroy_qp(qp));
}

static void a_datagram_leads_back_to_its_sender(void)
{
    struct ibv_qp *qp = datagram_qp();
    struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
    fill_receives(qp);
    ibv_wr_start(ex);
    add_send(ex, self, "question");
    CHECK(!ibv_wr_complete(ex));
    struct ibv_wc wc = received(0, "question");

    struct ibv_ah *back = ibv_create_ah_from_wc(pd, &wc, (struct ibv_grh *)memory, 1);
    CHECK(back);
    ibv_wr_start(ex);
    add_send(ex, back, "answer");
    CHECK(!ibv_wr_complete(ex));
    received(1, "answer");
    CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_ah(back));
}

static void calls_fail_each_in_its_own_way(void)
{
    union ibv_gid gid;
    struct ibv_gid_entry entry;
    CHECK(ibv_query_gid(context, 1, port.gid_tbl_len, &gid) == -1);
    CHECK(ibv_query_gid_ex(context, 1, port.gid_tbl_len - 1, &entry, 0) == ENODATA);
    CHECK(ibv_query_gid_table(context, &entry, 0, 0) == -EINVAL);
    CHECK(ibv_get_pkey_index(context, 1, 0xFFFF) == 0 && ibv_get_pkey_index(context, 1, 1) == -1);
    CHECK(ibv_dealloc_pd(pd) == EBUSY);
    CHECK(ibv_rereg_mr(mr, 1 << 9, NULL, NULL, 0, 0) == IBV_REREG_MR_ERR_INPUT);

    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!munmap(pages + 4096, 4096) && !ibv_reg_mr(pd, pages, 4097, ACCESS) && errno == EFAULT);

    struct ibv_async_event event;
    CHECK(!fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
    CHECK(ibv_get_async_event(context, &event) == -1 && errno == EAGAIN);

    struct ibv_cq *plain = ibv_cq_ex_to_cq(cq);
    struct ibv_qp_init_attr raw = { NULL, plain, plain, .qp_type = IBV_QPT_RAW_PACKET };
    for (int twice = 0; twice < 2; twice++) {
        CHECK(!ibv_alloc_null_mr(pd) && errno == EOPNOTSUPP);
        CHECK(!ibv_import_pd(context, 1) && errno == EOPNOTSUPP);
        CHECK(!ibv_create_qp(pd, &raw) && errno == EOPNOTSUPP);
    }
}

static void the_device_has_its_files(void)
{
    char path[512], line[32];
    struct stat node;
    snprintf(path, sizeof path, "/dev/infiniband/%s", context->device->dev_name);
    CHECK(!stat(path, &node) && S_ISCHR(node.st_mode) && !access(path, R_OK | W_OK));
    snprintf(path, sizeof path, "%s/ports/1/gid_attrs/types/0", context->device->ibdev_path);
    FILE *file = fopen(path, "r");
    CHECK(file && fgets(line, sizeof line, file) && !fclose(file));
    CHECK(!strcmp(line, port.lid ? "IB/RoCE v1\n" : "RoCE v2\n"));
    CHECK(open("/sys/class/infiniband/none/fw_ver", O_RDONLY) == -1 && errno == ENOENT);
}

static void a_child_keeps_the_context_but_cannot_arm_its_queues(void)
{
    int status;
    if (!fork()) {
        struct ibv_pd *own = ibv_alloc_pd(context);
        _exit(!(own && !ibv_dealloc_pd(own) && ibv_req_notify_cq(ibv_cq_ex_to_cq(cq), 0)));
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void a_parent_domain_is_busy_and_keeps_its_base_so(void)
{
    struct ibv_pd *base = ibv_alloc_pd(context);
    struct ibv_parent_domain_init_attr init = { base };
    struct ibv_pd *parent = ibv_alloc_parent_domain(context, &init);
    struct ibv_cq *queue = ibv_cq_ex_to_cq(cq);
    struct ibv_qp_init_attr shape = { NULL, queue, queue, NULL, { 1, 1, 1, 1 }, IBV_QPT_RC };
    struct ibv_qp *qp = ibv_create_qp(parent, &shape);
    CHECK(qp && ibv_dealloc_pd(parent) == EBUSY && !ibv_destroy_qp(qp));
    CHECK(ibv_dealloc_pd(base) == EBUSY && !ibv_dealloc_pd(parent) && !ibv_dealloc_pd(base));
}

static void closing_a_device_destroys_its_queue_pairs(void)
{
    struct ibv_context *other = ibv_open_device(context->device);
    struct ibv_pd *own_pd = pd;
    struct ibv_cq_ex *own_cq = cq;
    struct ibv_cq_init_attr_ex cq_attr = { .cqe = 2 * DEPTH };
    CHECK((pd = ibv_alloc_pd(other)) && (cq = ibv_create_cq_ex(other, &cq_attr)));
    struct ibv_context *own = context;
    context = other;
    char listed[128];
    snprintf(listed, sizeof listed, "rdma resource show qp | grep -qw 'lqpn %d'", datagram_qp()->qp_num);
    CHECK(!system(listed) && !ibv_close_device(other) && system(listed));
    context = own, pd = own_pd, cq = own_cq;
}

int main(int count, char **args)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
    ibv_free_device_list(devices);
    free(ibv_get_device_list(NULL));
    struct ibv_cq_init_attr_ex cq_attr = { .cqe = 2 * DEPTH, .wc_flags = IBV_WC_STANDARD_FLAGS };
    CHECK(!ibv_query_port(context, 1, &port) && (pd = ibv_alloc_pd(context)));
    CHECK((cq = ibv_create_cq_ex(context, &cq_attr)));
    CHECK((mr = ibv_reg_mr_iova(pd, memory, sizeof memory, IOVA, ACCESS)));
    /* On RoCE, GID 1 is the IPv4 address. */
    struct ibv_ah_attr path = { { .sgid_index = !port.lid }, port.lid, .is_global = 1, .port_num = 1 };
    CHECK(!ibv_query_gid(context, 1, path.grh.sgid_index, &path.grh.dgid));
    CHECK((self = ibv_create_ah(pd, &path)));

    a_batch_is_posted_whole_or_not_at_all();
    a_child_keeps_the_context_but_cannot_arm_its_queues();
    an_extended_poll_reads_each_member();
    a_datagram_leads_back_to_its_sender();
    calls_fail_each_in_its_own_way();
    if (count > 1)
        closing_a_device_destroys_its_queue_pairs();
    the_device_has_its_files();
    a_parent_domain_is_busy_and_keeps_its_base_so();

    CHECK(!ibv_destroy_ah(self) && !ibv_dereg_mr(mr) && !ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
    CHECK(!ibv_dealloc_pd(pd) && !ibv_close_device(context));
    return 0;
}
