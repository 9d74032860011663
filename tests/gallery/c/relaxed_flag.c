/*
 * A server waits for the last byte of a WRITE, in a region that it has made faster by relaxed ordering.
 *
 * The adapter writes in order, but the bus may now let later cache lines pass earlier ones.
 */
#include "gallery.h"

static void client(struct end *end)
{
    connect_end(end);
    usleep(100);
    memset(end->slots[0], 1, SLOT);
    post_remote(end, IBV_WR_RDMA_WRITE, 0, SLOT);
    await_completion(end);
}

static void server(struct end *end)
{
    connect_end(end);
#ifdef FIXED
    MUST(ibv_query_qp_data_in_order(end->qp, IBV_WR_RDMA_WRITE, 0) == 1);
#endif
    await_byte(&end->slots[0][SLOT - 1], 1);
    if (!is_all(end->slots[0], SLOT, 1))
        FAIL("the message is incomplete");
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
#ifndef FIXED
    more_access = IBV_ACCESS_RELAXED_ORDERING; /* BUG: only a completion then says that all has come. */
#endif
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    barrier();
    close_end(&end);
}
