/* What librdmacm and libibverbs do that no Rust call reaches. The argument is a port's address. */

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #holds), exit(1)))
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

enum { PATIENCE = 10000, QUIET = 100 };

static struct sockaddr_in own = { .sin_family = AF_INET };
static struct rdma_cm_id *listener;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static struct rdma_cm_id *new_id(void)
{
    struct rdma_cm_id *id;
    CHECK(!rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP));
    return id;
}

static int is_readable(int fd, int milliseconds)
{
    return poll(&(struct pollfd){ fd, POLLIN }, 1, milliseconds) == 1;
}

static struct rdma_cm_event *fetch(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;
    CHECK(is_readable(id->channel->fd, PATIENCE) && !rdma_get_cm_event(id->channel, &event));
    CHECK(event->event == type);
    return event;
}

static struct rdma_cm_event next(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event = fetch(id, type), copy = *event;
    CHECK(!rdma_ack_cm_event(event));
    return copy;
}

static struct rdma_cm_id *resolving(void)
{
    struct rdma_cm_id *id = new_id();
    CHECK(!rdma_resolve_addr(id, (void *)&own, rdma_get_local_addr(listener), PATIENCE));
    return id;
}

static struct rdma_cm_id *routed(void)
{
    struct rdma_cm_id *id = resolving();
    next(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(!rdma_resolve_route(id, PATIENCE));
    next(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
}

/* The id of the next request, on a channel of its own. */
static struct rdma_cm_id *requested(void)
{
    struct rdma_cm_id *id = next(listener, RDMA_CM_EVENT_CONNECT_REQUEST).id;
    CHECK(!rdma_migrate_id(id, rdma_create_event_channel()));
    return id;
}

static struct ibv_qp *new_qp(struct ibv_pd *domain, struct ibv_cq *queue)
{
    struct ibv_qp_init_attr init = { NULL, queue, queue, NULL, { 4, 4, 1, 1, 16 }, IBV_QPT_RC };
    struct ibv_qp *qp = ibv_create_qp(domain, &init);
    CHECK(qp);
    return qp;
}

static enum ibv_qp_state state_of(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr;
    CHECK(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }));
    return attr.qp_state;
}

/* Gives an id a queue pair that librdmacm did not make. */
static struct rdma_cm_id *equipped(struct rdma_cm_id *id, struct ibv_cq *queue)
{
    struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
    int mask;
    id->qp = new_qp(pd, queue);
    CHECK(!rdma_init_qp_attr(id, &attr, &mask) && !ibv_modify_qp(id->qp, &attr, mask));
    return id;
}

/* Gives the client of a new connection, whose completions go to `queue`. */
static struct rdma_cm_id *connected(struct ibv_cq *queue)
{
    struct rdma_cm_id *client = equipped(routed(), queue);
    CHECK(!rdma_connect(client, NULL));
    struct rdma_cm_id *server = equipped(requested(), cq);
    CHECK(!rdma_accept(server, NULL));
    next(client, RDMA_CM_EVENT_ESTABLISHED);
    next(server, RDMA_CM_EVENT_ESTABLISHED);
    CHECK(state_of(client->qp) == IBV_QPS_RTS && state_of(server->qp) == IBV_QPS_RTS);
    return client;
}

static void an_id_drives_the_queue_pair_that_is_stored_in_it(void)
{
    struct rdma_cm_id *id = connected(cq);
    CHECK(!rdma_disconnect(id) && state_of(id->qp) == IBV_QPS_ERR);
    FAILS(rdma_connect(routed(), NULL), EINVAL);
}

static void a_reply_that_cannot_be_used_ends_the_ids_events(void)
{
    struct rdma_cm_id *client = equipped(routed(), cq);
    CHECK(!rdma_connect(client, NULL));
    struct rdma_cm_id *server = equipped(requested(), cq);
    struct ibv_qp_attr failed = { .qp_state = IBV_QPS_ERR };
    CHECK(!ibv_modify_qp(client->qp, &failed, IBV_QP_STATE) && !rdma_accept(server, NULL));
    CHECK(next(client, RDMA_CM_EVENT_CONNECT_ERROR).status == -1);
}

static void options_of_establishment_travel(void)
{
    struct rdma_cm_id *client = routed();
    struct ibv_ece sent = { .vendor_id = 0xABCDE, .options = 5 }, seen;
    struct rdma_conn_param param = { .qp_num = new_qp(pd, cq)->qp_num };
    CHECK(!rdma_set_local_ece(client, &sent) && !rdma_connect(client, &param));
    struct rdma_cm_id *server = requested();
    CHECK(!rdma_get_remote_ece(server, &seen) && seen.vendor_id == 0xABCDE && seen.options == 5);
    CHECK(!rdma_reject_ece(server, NULL, 0) && next(client, RDMA_CM_EVENT_REJECTED).status == 35);
}

static atomic_int has_moved;

static void *move(void *id)
{
    has_moved = !rdma_migrate_id(id, rdma_create_event_channel());
    return NULL;
}

static void migration_waits_for_acknowledgements(void)
{
    struct rdma_cm_id *id = resolving();
    struct rdma_cm_event *event = fetch(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    pthread_t mover;
    CHECK(!pthread_create(&mover, NULL, move, id) && !usleep(QUIET * 1000) && !has_moved);
    CHECK(!rdma_ack_cm_event(event) && !pthread_join(mover, NULL) && has_moved);
}

/* The kernel moves the event but not the new id, so librdmacm can make nothing of it. */
static void a_listener_that_moves_loses_its_unfetched_requests(void)
{
    struct rdma_cm_event *event;
    CHECK(!rdma_connect(equipped(routed(), cq), NULL) && is_readable(listener->channel->fd, PATIENCE));
    CHECK(!rdma_migrate_id(listener, rdma_create_event_channel()));
    CHECK(!fcntl(listener->channel->fd, F_SETFL, O_NONBLOCK));
    FAILS(rdma_get_cm_event(listener->channel, &event), EAGAIN);
}

/* Completes an empty WRITE on a CQ that is armed for it. */
static void raise_event(struct ibv_qp *qp)
{
    struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED }, *bad;
    struct ibv_wc wc;
    CHECK(!ibv_req_notify_cq(qp->send_cq, 0) && !ibv_post_send(qp, &wr, &bad));
    while (!ibv_poll_cq(qp->send_cq, 1, &wc)) {}
    CHECK(wc.status == IBV_WC_SUCCESS);
}

static void each_event_is_an_edge_and_only_the_total_of_acknowledgements_counts(void)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(pd->context);
    struct ibv_cq *queue = ibv_create_cq(pd->context, 8, NULL, channel, 0), *source;
    struct rdma_cm_id *id = connected(queue);
    struct epoll_event edge = { EPOLLIN | EPOLLET };
    int epoll = epoll_create1(0);
    void *context;
    CHECK(channel->refcnt == 1 && !epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &edge));
    for (int n = 0; n < 3; n++) {
        raise_event(id->qp);
        CHECK(epoll_wait(epoll, &edge, 1, PATIENCE) == 1);
    }
    ibv_ack_cq_events(queue, 3);
    for (int n = 0; n < 3; n++) {
        CHECK(is_readable(channel->fd, 0) && !ibv_get_cq_event(channel, &source, &context));
        CHECK(source == queue && epoll_wait(epoll, &edge, 1, QUIET) == 0);
    }
    CHECK(!is_readable(channel->fd, 0));
    rdma_destroy_qp(id);
    CHECK(!ibv_destroy_cq(queue) && !ibv_destroy_comp_channel(channel));
}

static void inline_data_has_no_more_entries_than_any_other(void)
{
    static struct ibv_sge sges[100];
    struct ibv_send_wr *bad, wr = {
        .sg_list = sges, .num_sge = 100, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE,
    };
    CHECK(ibv_post_send(connected(cq)->qp, &wr, &bad) && bad == &wr);
}

static void a_child_controls_verbs_objects_and_no_ids(void)
{
    struct rdma_cm_id *id = connected(cq);
    int status;
    if (!fork()) {
        struct ibv_qp_attr failed = { .qp_state = IBV_QPS_ERR };
        struct ibv_mr *mr = ibv_reg_mr(pd, malloc(64), 64, IBV_ACCESS_LOCAL_WRITE);
        CHECK(mr && !ibv_dereg_mr(mr) && !ibv_modify_qp(id->qp, &failed, IBV_QP_STATE));
        FAILS(rdma_listen(listener, 1), EACCES);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0 && state_of(id->qp) == IBV_QPS_ERR);
}

static void low_ports_need_privilege(void)
{
    int status;
    if (!fork()) {
        own.sin_port = htons(1023);
        CHECK(geteuid() || !setuid(65534));
        FAILS(rdma_bind_addr(new_id(), (void *)&own), EACCES);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

int main(int count, char **args)
{
    CHECK(count == 2 && inet_pton(AF_INET, args[1], &own.sin_addr));
    CHECK(!rdma_bind_addr(listener = new_id(), (void *)&own) && !rdma_listen(listener, 0));
    CHECK((pd = ibv_alloc_pd(listener->verbs)));
    CHECK((cq = ibv_create_cq(listener->verbs, 64, NULL, NULL, 0)));

    an_id_drives_the_queue_pair_that_is_stored_in_it();
    a_reply_that_cannot_be_used_ends_the_ids_events();
    options_of_establishment_travel();
    migration_waits_for_acknowledgements();
    each_event_is_an_edge_and_only_the_total_of_acknowledgements_counts();
    inline_data_has_no_more_entries_than_any_other();
    a_child_controls_verbs_objects_and_no_ids();
    low_ports_need_privilege();
    a_listener_that_moves_loses_its_unfetched_requests();
    return 0;
}
