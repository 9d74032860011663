/*
 * A client that was written for InfiniBand names its peer by LID alone.
 *
 * RoCE has no LIDs. Every path there needs a GRH, with the peer's GID.
 */
#include "gallery.h"

static void client(struct end *end)
{
    struct ibv_qp_attr plan = plan_connection(end);
    plan.ah_attr = (struct ibv_ah_attr){ .port_num = PORT, .dlid = end->peer.lid };
#ifdef FIXED /* BUG: without this, the path leads nowhere on RoCE. */
    plan.ah_attr.is_global = 1;
    plan.ah_attr.grh = end->path.grh;
#endif
    connect_as(end, plan);
    send_text(end, 0, "request");
    await_completion(end);
}

static void server(struct end *end)
{
    receive_into(end, 0);
    connect_end(end);
    await_completion(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    close_end(&end);
}
