/*
 * What the programs share, none of which is broken.
 *
 * A program is the server when it has no argument, and the client when it is given the server's
 * name. The two meet over TCP, as the pingpong tools do.
 */
#ifndef GALLERY_H
#define GALLERY_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <netdb.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define FAIL(...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), exit(1))
#define MUST(condition) ((condition) ? (void)0 : FAIL("%s:%d: %s", __FILE__, __LINE__, #condition))

enum { PORT = 1, DEPTH = 16, SLOT = 4096, GRH = 40, QKEY = 0x1111 };
enum { REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

/* The side channel */

static int peer_socket;

/* Connects the two programs, and says whether this one is the server. */
static inline bool meet(int argc, char **argv)
{
    bool is_server = argc < 2;
    struct addrinfo *at, hints = {
        .ai_flags = is_server ? AI_PASSIVE : 0, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM,
    };
    MUST(getaddrinfo(is_server ? NULL : argv[1], "18515", &hints, &at) == 0);
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (is_server) {
        MUST(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
        MUST(bind(fd, at->ai_addr, at->ai_addrlen) == 0 && listen(fd, 1) == 0);
        MUST((peer_socket = accept(fd, NULL, NULL)) >= 0);
        close(fd);
    } else {
        MUST(connect(fd, at->ai_addr, at->ai_addrlen) == 0);
        peer_socket = fd;
    }
    freeaddrinfo(at);
    return is_server;
}

static inline void swap(const void *mine, void *theirs, ssize_t size)
{
    MUST(write(peer_socket, mine, size) == size);
    MUST(recv(peer_socket, theirs, size, MSG_WAITALL) == size);
}

/* Waits until the other program has called this too. */
static inline void barrier(void)
{
    char byte;
    swap("", &byte, 1);
}

/* A queue pair, with all that it needs */

struct address {
    union ibv_gid gid;
    enum ibv_mtu mtu;
    uint32_t qpn, psn, rkey;
    uint16_t lid;
    uint64_t slots;
};

struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    char (*slots)[SLOT]; /* DEPTH buffers, all in `mr` */
    struct ibv_mr *mr;
    struct address me, peer;
    struct ibv_ah_attr path;
};

/* What a program adds to the flags of its region, before it opens its end. */
static int more_access;

/* Makes all that `end->context` needs for a queue pair, and describes that queue pair. */
static inline struct ibv_qp_init_attr furnish(struct end *end, enum ibv_qp_type type)
{
    int access = IBV_ACCESS_LOCAL_WRITE | REMOTE | more_access;
    MUST(end->pd = ibv_alloc_pd(end->context));
    MUST(end->channel = ibv_create_comp_channel(end->context));
    MUST(end->cq = ibv_create_cq(end->context, 2 * DEPTH, NULL, end->channel, 0));
    MUST(end->slots = calloc(DEPTH, SLOT));
    MUST(end->mr = ibv_reg_mr(end->pd, end->slots, DEPTH * SLOT, access));
    return (struct ibv_qp_init_attr){
        .qp_type = type, .send_cq = end->cq, .recv_cq = end->cq, .sq_sig_all = 1,
        .cap = { .max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
    };
}

static inline void unfurnish(struct end *end)
{
    MUST(ibv_dereg_mr(end->mr) == 0);
    free(end->slots);
    MUST(ibv_destroy_cq(end->cq) == 0);
    MUST(ibv_destroy_comp_channel(end->channel) == 0);
    MUST(ibv_dealloc_pd(end->pd) == 0);
}

/* Makes a queue pair in INIT on the first device, and swaps addresses with the other program. */
static inline struct end open_end(enum ibv_qp_type type)
{
    struct end end = { 0 };
    struct ibv_device **devices = ibv_get_device_list(NULL);
    MUST(devices && devices[0] && (end.context = ibv_open_device(devices[0])));
    ibv_free_device_list(devices);

    struct ibv_qp_init_attr init = furnish(&end, type);
    MUST(end.qp = ibv_create_qp(end.pd, &init));
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = PORT,
        .qkey = QKEY, .qp_access_flags = REMOTE,
    };
    int guard = type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    MUST(ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | guard) == 0);

    struct ibv_port_attr port;
    MUST(ibv_query_port(end.context, PORT, &port) == 0);
    bool roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    int gid_index = roce ? 1 : 0; /* On RoCE, that of the IPv4 address. */
    MUST(ibv_query_gid(end.context, PORT, gid_index, &end.me.gid) == 0);
    end.me.lid = port.lid;
    end.me.mtu = port.active_mtu;
    end.me.qpn = end.qp->qp_num;
    end.me.psn = 1000 * end.me.gid.raw[15]; /* Any will do. */
    end.me.rkey = end.mr->rkey;
    end.me.slots = (uintptr_t)end.slots;
    swap(&end.me, &end.peer, sizeof end.me);

    end.path = (struct ibv_ah_attr){
        .port_num = PORT, .dlid = end.peer.lid, .is_global = roce,
        .grh = { .dgid = end.peer.gid, .sgid_index = gid_index, .hop_limit = 64 },
    };
    return end;
}

static inline void close_end(struct end *end)
{
    MUST(ibv_destroy_qp(end->qp) == 0);
    unfurnish(end);
    MUST(ibv_close_device(end->context) == 0);
}

/* The right attributes for RTR and RTS. */
static inline struct ibv_qp_attr plan_connection(const struct end *end)
{
    return (struct ibv_qp_attr){
        .ah_attr = end->path, .dest_qp_num = end->peer.qpn,
        .path_mtu = end->me.mtu < end->peer.mtu ? end->me.mtu : end->peer.mtu,
        .sq_psn = end->me.psn, .rq_psn = end->peer.psn,
        .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
        .timeout = 14, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 12,
    };
}

static inline void move_to_rtr(struct end *end, struct ibv_qp_attr plan)
{
    int rc = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    plan.qp_state = IBV_QPS_RTR;
    int mask = IBV_QP_STATE | (end->qp->qp_type == IBV_QPT_RC ? rc : 0);
    MUST(ibv_modify_qp(end->qp, &plan, mask) == 0);
}

static inline void move_to_rts(struct end *end, struct ibv_qp_attr plan)
{
    int rc = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    plan.qp_state = IBV_QPS_RTS;
    int mask = IBV_QP_STATE | IBV_QP_SQ_PSN | (end->qp->qp_type == IBV_QPT_RC ? rc : 0);
    MUST(ibv_modify_qp(end->qp, &plan, mask) == 0);
}

/* Takes the queue pair to RTS, and waits until the other program's is there too. */
static inline void connect_as(struct end *end, struct ibv_qp_attr plan)
{
    move_to_rtr(end, plan);
    move_to_rts(end, plan);
    barrier();
}

static inline void connect_end(struct end *end)
{
    connect_as(end, plan_connection(end));
}

/* Requests. Each has its buffer's address as its wr_id. */

static inline void post_receive(struct end *end, struct ibv_mr *mr, void *buffer, uint32_t size)
{
    struct ibv_sge sge = { (uintptr_t)buffer, size, mr->lkey };
    struct ibv_recv_wr *bad, wr = { .wr_id = sge.addr, .sg_list = &sge, .num_sge = 1 };
    MUST(ibv_post_recv(end->qp, &wr, &bad) == 0);
}

static inline void receive_into(struct end *end, int slot)
{
    post_receive(end, end->mr, end->slots[slot], SLOT);
}

/* Posts `wr` with one buffer. */
static inline void post(struct end *end, struct ibv_send_wr wr, struct ibv_sge sge)
{
    struct ibv_send_wr *bad;
    wr.wr_id = sge.addr;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    MUST(ibv_post_send(end->qp, &wr, &bad) == 0);
}

static inline void post_send(struct end *end, struct ibv_mr *mr, void *buffer, uint32_t size)
{
    struct ibv_send_wr wr = { .opcode = IBV_WR_SEND };
    post(end, wr, (struct ibv_sge){ (uintptr_t)buffer, size, mr->lkey });
}

static inline void send_text(struct end *end, int slot, const char *text)
{
    post_send(end, end->mr, strcpy(end->slots[slot], text), strlen(text) + 1);
}

/* A READ or WRITE between the first `size` bytes of a slot, and those of the other program's. */
static inline void post_remote(struct end *end, enum ibv_wr_opcode opcode, int slot, uint32_t size)
{
    struct ibv_send_wr wr = {
        .opcode = opcode, .wr.rdma = { end->peer.slots + slot * SLOT, end->peer.rkey },
    };
    post(end, wr, (struct ibv_sge){ (uintptr_t)end->slots[slot], size, end->mr->lkey });
}

/* Waits for a byte that the other program writes. */
static inline void await_byte(const volatile char *byte, char value)
{
    while (*byte != value)
        sched_yield();
}

static inline bool is_all(const char *bytes, size_t size, char value)
{
    while (size > 0 && bytes[size - 1] == value)
        size--;
    return size == 0;
}

/* Sends the first `size` bytes of a slot to the other program's UD queue pair. */
static inline void send_datagram(struct end *end, struct ibv_ah *ah, int slot, uint32_t size)
{
    struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .wr.ud = { ah, end->peer.qpn, QKEY } };
    post(end, wr, (struct ibv_sge){ (uintptr_t)end->slots[slot], size, end->mr->lkey });
}

/* Completions */

/* Takes up to `most`, which must be successes. */
static inline int poll_some(struct end *end, int most, struct ibv_wc *wcs)
{
    int count = ibv_poll_cq(end->cq, most, wcs);
    MUST(count >= 0);
    for (int i = 0; i < count; i++)
        if (wcs[i].status != IBV_WC_SUCCESS)
            FAIL("a request failed: %s", ibv_wc_status_str(wcs[i].status));
    return count;
}

static inline void arm(struct end *end)
{
    MUST(ibv_req_notify_cq(end->cq, 0) == 0);
}

/* Sleeps until the armed CQ raises its event, and acknowledges that. */
static inline void await_event(struct end *end)
{
    struct ibv_cq *cq;
    void *context;
    MUST(ibv_get_cq_event(end->channel, &cq, &context) == 0);
    ibv_ack_cq_events(cq, 1);
}

static inline struct ibv_wc await_completion(struct end *end)
{
    struct ibv_wc wc;
    while (poll_some(end, 1, &wc) == 0) {
        arm(end);
        if (poll_some(end, 1, &wc) > 0)
            break;
        await_event(end);
    }
    return wc;
}

/* Connects, sends "hello", and receives the other program's into the first slot. */
static inline void greet(struct end *end)
{
    receive_into(end, 0);
    connect_end(end);
    send_text(end, 1, "hello");
    await_completion(end);
    await_completion(end);
    barrier();
}

#endif
