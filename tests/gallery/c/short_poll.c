/*
 * A server takes a poll that does not fill its array to mean that the CQ is now empty.
 *
 * That saves a call, but only a poll that returns 0 says so. The rest stay in the CQ, and their
 * event has been spent.
 */
#include "gallery.h"

enum { REQUESTS = 4, BATCH = 8 };

static void server(struct end *end)
{
    for (int slot = 0; slot < REQUESTS; slot++)
        receive_into(end, slot);
    arm(end);
    connect_end(end);
    for (int served = 0; served < REQUESTS;) {
        struct ibv_wc wcs[BATCH];
        int count;
        await_event(end);
        usleep(50); /* Lets a batch gather. */
        arm(end);
        do {
            served += count = poll_some(end, BATCH, wcs);
#ifdef FIXED
        } while (count > 0);
#else
        } while (count == BATCH); /* BUG: a poll may return fewer than there are. */
#endif
    }
}

static void client(struct end *end)
{
    connect_end(end);
    for (int slot = 0; slot < REQUESTS; slot++)
        send_text(end, slot, "request");
    for (int slot = 0; slot < REQUESTS; slot++)
        await_completion(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    close_end(&end);
}
