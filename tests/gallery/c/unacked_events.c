/*
 * A server acknowledges its CQ events in batches, as the manual advises, and forgets the last
 * batch.
 *
 * ibv_destroy_cq waits for those acknowledgements, so the server does all its work and never exits.
 */
#include "gallery.h"

enum { BATCH = 16 };

static void server(struct end *end)
{
    struct ibv_wc wc;
    int unacknowledged = 0;
    receive_into(end, 0);
    arm(end);
    connect_end(end);
    do {
        struct ibv_cq *cq;
        void *context;
        MUST(ibv_get_cq_event(end->channel, &cq, &context) == 0);
        if (++unacknowledged == BATCH) {
            ibv_ack_cq_events(cq, BATCH);
            unacknowledged = 0;
        }
        arm(end);
    } while (poll_some(end, 1, &wc) == 0);
#ifdef FIXED /* BUG: without this, the CQ can never be destroyed. */
    ibv_ack_cq_events(end->cq, unacknowledged);
#endif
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
