/* One message over RC: `./hello` is the server, and `./hello HOST` the client.
 *
 * It has a bug that only a lost packet shows. Compile with -DFIXED to mend it.
 */
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(what, holds) \
    do { \
        if (!(holds)) { \
            fprintf(stderr, "cannot %s\n", what); \
            exit(1); \
        } \
    } while (0)

static struct rdma_cm_id *open_endpoint(const char *host)
{
    struct rdma_addrinfo hints = { .ai_flags = host ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP };
    struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
    struct rdma_addrinfo *address;
    struct rdma_cm_id *id;

    MUST("find the address", rdma_getaddrinfo(host, "7471", &hints, &address) == 0);
    MUST("make an endpoint", rdma_create_ep(&id, address, NULL, &queues) == 0);
    rdma_freeaddrinfo(address);
    return id;
}

static void serve(void)
{
    static char text[16];
    struct rdma_cm_id *listener = open_endpoint(NULL), *id;
    struct ibv_mr *mr;
    struct ibv_wc wc;

    MUST("listen", rdma_listen(listener, 0) == 0 && rdma_get_request(listener, &id) == 0);
    MUST("register", mr = rdma_reg_msgs(id, text, sizeof text));
    MUST("post", rdma_post_recv(id, NULL, text, sizeof text - 1, mr) == 0);
    MUST("accept", rdma_accept(id, NULL) == 0);
    MUST("receive", rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
    puts(text);
#ifdef FIXED
    /* Stay until the client disconnects: its send may yet need this end's ACK again. If the last
     * packet of the handshake was lost, rdma_accept has seen that event already. */
    struct rdma_cm_event *event = id->event;
    if (event->event != RDMA_CM_EVENT_DISCONNECTED)
        MUST("wait", rdma_get_cm_event(id->channel, &event) == 0 && rdma_ack_cm_event(event) == 0);
#endif
    rdma_dereg_mr(mr);
    rdma_destroy_ep(id);
    rdma_destroy_ep(listener);
}

static void greet(const char *server)
{
    static char text[] = "hello";
    struct rdma_cm_id *id = open_endpoint(server);
    struct ibv_mr *mr;
    struct ibv_wc wc;

    MUST("register", mr = rdma_reg_msgs(id, text, sizeof text));
    MUST("connect", rdma_connect(id, NULL) == 0);
    MUST("post", rdma_post_send(id, NULL, text, sizeof text, mr, 0) == 0);
    MUST("send", rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
    rdma_disconnect(id);
    rdma_dereg_mr(mr);
    rdma_destroy_ep(id);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        greet(argv[1]);
    else
        serve();
    return 0;
}
