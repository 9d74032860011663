/*
 * A server expects its own starting PSN, in place of the client's.
 *
 * That goes unnoticed for as long as both ends start from the same number.
 */
#include "gallery.h"

static void server(struct end *end)
{
    struct ibv_qp_attr plan = plan_connection(end);
#ifdef FIXED
    plan.rq_psn = end->peer.psn;
#else
    plan.rq_psn = end->me.psn; /* BUG: rq_psn is the peer's sq_psn. */
#endif
    receive_into(end, 0);
    connect_as(end, plan);
    await_completion(end);
}

static void client(struct end *end)
{
    connect_end(end);
    send_text(end, 0, "request");
    await_completion(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    close_end(&end);
}
