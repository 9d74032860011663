/*
 * A server keeps one receive posted, and trusts RNR retries to cover the moments when it has none.
 *
 * They do. But rdma_cm sets an RNR timer of 0, which means 655 ms, so each such moment costs that.
 */
#include "gallery_cm.h"

enum { WINDOW = 2 }; /* The requests that the client sends without waiting. */

static void server(struct session *session)
{
#ifdef FIXED
    int posted = WINDOW;
#else
    int posted = 1; /* BUG: the client may be further ahead than that. */
#endif
    for (int slot = 0; slot < posted; slot++)
        receive_into(&session->end, slot);
    MUST(rdma_accept(session->id, &patient) == 0);
    expect(session, RDMA_CM_EVENT_ESTABLISHED);
    for (int served = 0; served < WINDOW; served++) {
        await_completion(&session->end);
        usleep(100); /* Serves it. */
        receive_into(&session->end, served % posted);
    }
}

static void client(struct session *session)
{
    for (int slot = 0; slot < WINDOW; slot++)
        send_text(&session->end, slot, "request");
    for (int slot = 0; slot < WINDOW; slot++)
        await_completion(&session->end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct session session = is_server ? await_request() : dial(argv[1]);
    (is_server ? server : client)(&session);
    hang_up(&session);
}
