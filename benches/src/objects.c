/* usage: objects KIND COUNT
 *
 * Makes so many objects of one kind, uses each, and destroys every other one. The rest go at the exit. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define MUST(holds) ((holds) ? (void)0 : (fprintf(stderr, "%s: %s (%m)\n", __func__, #holds), exit(1)))
#define MADE(object) ({ __auto_type made = (object); MUST(made); made; })

static struct rdma_event_channel *events;
static struct rdma_cm_id *listener;
static struct sockaddr_in own;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp_init_attr init = { .cap = { 2, 2, 1, 1 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 };
static char bytes[1 << 20];

static struct rdma_cm_id *await(enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;
    MUST(!rdma_get_cm_event(events, &event) && event->event == type);
    struct rdma_cm_id *id = event->id;
    MUST(!rdma_ack_cm_event(event));
    return id;
}

static void *make_pd(int n) { return ibv_alloc_pd(context); }
static void *make_cq(int n) { return ibv_create_cq(context, 1, NULL, NULL, 0); }
static void *make_channel(int n) { return ibv_create_comp_channel(context); }
static void *make_context(int n) { return ibv_open_device(context->device); }
static void *make_srq(int n) { return ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } }); }
static void *make_ah(int n) { return ibv_create_ah(pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = 1 }); }
static void *make_window(int n) { return ibv_alloc_mw(pd, IBV_MW_TYPE_2); }

static void *make_mapping(int n)
{
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return ibv_reg_mr(pd, page, 4096, IBV_ACCESS_LOCAL_WRITE);
}

static int end_mapping(struct ibv_mr *region) { return munmap(region->addr, 4096) || ibv_dereg_mr(region); }

static void *make_listener(int n)
{
    struct rdma_cm_id *id;
    struct sockaddr_in any = { AF_INET, 0, own.sin_addr };
    MUST(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP) && !rdma_bind_addr(id, (void *)&any));
    return rdma_listen(id, 1) ? NULL : id;
}

/* It carries a message, and is left with a receive. */
static void *make_connection(int n)
{
    struct rdma_cm_id *client, *server;
    struct ibv_sge sge = { (uintptr_t)bytes + 16 * n, 8, mr->lkey };
    struct ibv_recv_wr *bad_receive, receive = { .sg_list = &sge, .num_sge = 1 };
    struct ibv_send_wr *bad_send, send = { .opcode = IBV_WR_SEND };
    MUST(!rdma_create_id(events, &client, NULL, RDMA_PS_TCP));
    MUST(!rdma_resolve_addr(client, NULL, (void *)&own, 1000) && await(RDMA_CM_EVENT_ADDR_RESOLVED));
    MUST(!rdma_resolve_route(client, 1000) && await(RDMA_CM_EVENT_ROUTE_RESOLVED));
    MUST(!rdma_create_qp(client, pd, &init) && !rdma_connect(client, NULL));
    server = await(RDMA_CM_EVENT_CONNECT_REQUEST);
    MUST(!rdma_create_qp(server, pd, &init) && !ibv_post_recv(server->qp, &receive, &bad_receive));
    MUST(!rdma_accept(server, NULL) && await(RDMA_CM_EVENT_ESTABLISHED) && await(RDMA_CM_EVENT_ESTABLISHED));
    sge.addr += 8;
    MUST(!ibv_post_recv(client->qp, &receive, &bad_receive) && !ibv_post_send(client->qp, &send, &bad_send));
    for (int polled = 0; polled < 2;) {
        struct ibv_wc wc = { 0 };
        polled += ibv_poll_cq(cq, 1, &wc);
        MUST(!wc.status);
    }
    return client;
}

/* Its completion stays in the CQ. */
static void *make_flushed(int n)
{
    struct ibv_qp *qp = MADE(ibv_create_qp(pd, &init));
    struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
    struct ibv_recv_wr *bad, receive = { 0 };
    MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_ERR;
    return ibv_post_recv(qp, &receive, &bad) || ibv_modify_qp(qp, &attr, IBV_QP_STATE) ? NULL : qp;
}

/* Its event stays in the channel. */
static void *make_resolved(int n)
{
    struct rdma_cm_id *id;
    return rdma_create_id(events, &id, NULL, RDMA_PS_TCP) || rdma_resolve_addr(id, NULL, (void *)&own, 1000) ? NULL : id;
}

static int end_connection(struct rdma_cm_id *id) { return rdma_destroy_qp(id), rdma_destroy_id(id); }

static void *make_socket(int n)
{
    static int door;
    if (!n)
        MUST((door = socket(AF_INET, SOCK_STREAM, 0)) >= 0 && !bind(door, (void *)&own, sizeof own) && !listen(door, 1));
    intptr_t fd = socket(AF_INET, SOCK_STREAM, 0);
    MUST(!connect(fd, (void *)&own, sizeof own) && write(fd, "x", 1) == 1);
    return read(accept(door, NULL, NULL), bytes, 1) == 1 ? (void *)fd : NULL;
}

static void *make_timer(int n)
{
    intptr_t fd = timerfd_create(CLOCK_MONOTONIC, 0);
    struct itimerspec soon = { .it_value = { 1, n } };
    return timerfd_settime(fd, 0, &soon, NULL) ? NULL : (void *)fd;
}

static int end_descriptor(void *fd) { return close((intptr_t)fd); }

#define KIND(name, end) { #name, make_##name, (int (*)(void *))end }
static const struct { const char *name; void *(*make)(int); int (*end)(void *); } kinds[] = {
    KIND(pd, ibv_dealloc_pd), KIND(cq, ibv_destroy_cq), KIND(channel, ibv_destroy_comp_channel),
    KIND(context, ibv_close_device), KIND(srq, ibv_destroy_srq), KIND(ah, ibv_destroy_ah),
    KIND(window, ibv_dealloc_mw), KIND(mapping, end_mapping), KIND(listener, rdma_destroy_id),
    KIND(connection, end_connection), KIND(socket, end_descriptor), KIND(timer, end_descriptor),
    KIND(flushed, ibv_destroy_qp), KIND(resolved, rdma_destroy_id),
};

int main(int argc, char **argv)
{
    struct rlimit files;
    MUST(argc == 3 && !getrlimit(RLIMIT_NOFILE, &files));
    MUST(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max }));
    own = (struct sockaddr_in){ AF_INET, htons(7), { inet_addr("127.1.0.1") } };
    MUST(!rdma_create_id(events = MADE(rdma_create_event_channel()), &listener, NULL, RDMA_PS_TCP));
    MUST(!rdma_bind_addr(listener, (void *)&own) && !rdma_listen(listener, 1));
    pd = MADE(ibv_alloc_pd(context = listener->verbs));
    init.send_cq = init.recv_cq = cq = MADE(ibv_create_cq(context, 60000, NULL, NULL, 0));
    mr = MADE(ibv_reg_mr(pd, bytes, sizeof bytes, IBV_ACCESS_LOCAL_WRITE));

    int count = atoi(argv[2]), kind = 0;
    while (strcmp(kinds[kind].name, argv[1]))
        MUST(++kind < sizeof kinds / sizeof *kinds);
    void **all = MADE(calloc(count, sizeof *all));
    for (int n = 0; n < count; n++)
        all[n] = MADE(kinds[kind].make(n));
    for (int n = 0; n < count; n += 2)
        MUST(!kinds[kind].end(all[n]));
    return sleep(2);
}
