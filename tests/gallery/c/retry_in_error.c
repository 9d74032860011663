/*
 * A client whose send has failed tries it again and again on the same queue pair.
 *
 * The first failure moves the queue pair to ERR, where it flushes every request until it is reset.
 */
#include "gallery.h"

static bool try_to_send(struct end *end)
{
    struct ibv_wc wc;
    send_text(end, 0, "hello");
    while (ibv_poll_cq(end->cq, 1, &wc) == 0)
        continue;
    return wc.status == IBV_WC_SUCCESS;
}

static void client(struct end *end)
{
    struct ibv_qp_attr plan = plan_connection(end);
    plan.rnr_retry = 0;
    connect_as(end, plan);
#ifdef FIXED
    int tries = 1;
#else
    int tries = 20; /* BUG: no later try can succeed. */
#endif
    while (tries-- > 0)
        if (try_to_send(end))
            return;
    puts("the server is not ready");
}

static void server(struct end *end)
{
    connect_end(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    barrier();
    close_end(&end);
}
