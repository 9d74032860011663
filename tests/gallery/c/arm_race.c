/*
 * A server finds its CQ empty, arms it, and goes to sleep.
 *
 * Arming asks for an event at the next new completion. One that lands between the poll and the
 * arming raises none, and the server sleeps on a request that has already come.
 */
#include "gallery.h"

static void server(struct end *end)
{
    struct ibv_wc wc;
    receive_into(end, 0);
    connect_end(end);
    while (poll_some(end, 1, &wc) == 0) {
        arm(end);
#ifdef FIXED /* BUG: without this second poll, a completion can slip through. */
        if (poll_some(end, 1, &wc) > 0)
            break;
#endif
        await_event(end);
    }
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
