/*
 * A client raises its READ depth for speed, and nobody raises the server's to match.
 *
 * One READ at a time works, as here. Two at once may end the connection.
 */
#include "gallery.h"

enum { READS = 8 };

static void server(struct end *end)
{
    struct ibv_qp_attr plan = plan_connection(end);
#ifdef FIXED
    plan.max_dest_rd_atomic = READS;
#else
    plan.max_dest_rd_atomic = 1; /* BUG: it must be at least the peer's max_rd_atomic. */
#endif
    connect_as(end, plan);
    barrier();
}

static void client(struct end *end)
{
    struct ibv_qp_attr plan = plan_connection(end);
    plan.max_rd_atomic = READS;
    connect_as(end, plan);
    struct ibv_send_wr wr = {
        .opcode = IBV_WR_RDMA_READ, .wr.rdma = { end->peer.slots, end->peer.rkey },
    };
    post(end, wr, (struct ibv_sge){ (uintptr_t)end->slots[0], SLOT, end->mr->lkey });
    await_completion(end);
    barrier();
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    close_end(&end);
}
