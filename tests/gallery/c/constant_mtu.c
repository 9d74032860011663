/*
 * Both ends ask for a path MTU of 4,096, which was right on the fabric where they were written.
 *
 * On ports of 1,024 bytes, short messages still pass. The first long one vanishes.
 */
#include "gallery.h"

static void bring_up(struct end *end)
{
    struct ibv_qp_attr plan = plan_connection(end);
#ifdef FIXED
    plan.path_mtu = end->me.mtu < end->peer.mtu ? end->me.mtu : end->peer.mtu;
#else
    plan.path_mtu = IBV_MTU_4096; /* BUG: the ports decide. */
#endif
    connect_as(end, plan);
}

static void server(struct end *end)
{
    receive_into(end, 0);
    bring_up(end);
    await_completion(end);
}

static void client(struct end *end)
{
    bring_up(end);
    post_send(end, end->mr, end->slots[0], SLOT);
    await_completion(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    close_end(&end);
}
