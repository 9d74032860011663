/*
 * A server that shuts down counts its receives back in by their opcode.
 *
 * Of a failed or flushed request, only wr_id, status, qp_num and vendor_err are defined. The opcode
 * may hold anything.
 */
#include "gallery.h"

enum { RECEIVES = 4 };

static void server(struct end *end)
{
    for (int slot = 0; slot < RECEIVES; slot++)
        receive_into(end, slot);

    struct ibv_qp_attr stop = { .qp_state = IBV_QPS_ERR };
    MUST(ibv_modify_qp(end->qp, &stop, IBV_QP_STATE) == 0);
    for (int left = RECEIVES; left > 0; left--) {
        struct ibv_wc wc;
        while (ibv_poll_cq(end->cq, 1, &wc) == 0)
            continue;
#ifdef FIXED
        bool is_receive = wc.wr_id < (uintptr_t)end->slots[RECEIVES]; /* By its buffer. */
#else
        bool is_receive = wc.opcode & IBV_WC_RECV; /* BUG: a flush has no opcode. */
#endif
        if (!is_receive)
            FAIL("a flush with opcode %d was taken for a send, and none was posted", wc.opcode);
    }
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    greet(&end);
    if (is_server)
        server(&end);
    close_end(&end);
}
