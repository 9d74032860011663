/*
 * A client drops a spare queue pair whose receive has been flushed, and goes on using its CQ.
 *
 * Whether the flush is still in the CQ then depends on the driver. If it is, its wr_id is stale.
 */
#include "gallery.h"

static void drop_spare(struct end *end)
{
    struct end spare = *end;
    struct ibv_qp_init_attr init = {
        .qp_type = IBV_QPT_RC, .send_cq = end->cq, .recv_cq = end->cq, .cap = { 1, 1, 1, 1, 0 },
    };
    struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT };
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    MUST((spare.qp = ibv_create_qp(end->pd, &init)) && ibv_modify_qp(spare.qp, &attr, mask) == 0);
    receive_into(&spare, 2);
    attr.qp_state = IBV_QPS_ERR;
    MUST(ibv_modify_qp(spare.qp, &attr, IBV_QP_STATE) == 0);
#ifdef FIXED /* BUG: without this, the flush outlives its queue pair. */
    struct ibv_wc flush;
    while (ibv_poll_cq(end->cq, 1, &flush) == 0)
        continue;
#endif
    MUST(ibv_destroy_qp(spare.qp) == 0);
}

static void client(struct end *end)
{
    drop_spare(end);
    greet(end);
}

static void server(struct end *end)
{
    greet(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    barrier();
    close_end(&end);
}
