/*
 * A client registers its caller's buffer for one READ, and deregisters it before it polls.
 *
 * Deregistering mostly takes longer than the READ does, but the key may be void from its start.
 */
#include "gallery.h"

static void client(struct end *end)
{
    static char record[64];
    connect_end(end);
    struct ibv_mr *mr = ibv_reg_mr(end->pd, record, sizeof record, IBV_ACCESS_LOCAL_WRITE);
    MUST(mr);
    struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_READ, .wr.rdma = { end->peer.slots, end->peer.rkey } };
    post(end, wr, (struct ibv_sge){ (uintptr_t)record, sizeof record, mr->lkey });
#ifdef FIXED
    await_completion(end);
    MUST(ibv_dereg_mr(mr) == 0);
#else
    MUST(ibv_dereg_mr(mr) == 0); /* BUG: the READ needs its key until it completes. */
    await_completion(end);
#endif
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    if (is_server)
        connect_end(&end);
    else
        client(&end);
    barrier();
    close_end(&end);
}
