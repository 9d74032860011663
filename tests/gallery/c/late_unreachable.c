/*
 * A client takes it that only DISCONNECTED can follow ESTABLISHED.
 *
 * On RoCE, Linux also raises UNREACHABLE for a connection that works, when a neighbour entry changes.
 */
#include "gallery_cm.h"

static void await_end(struct session *session)
{
    for (;;) {
        struct rdma_cm_event *event;
        MUST(rdma_get_cm_event(session->events, &event) == 0);
        enum rdma_cm_event_type type = event->event;
        MUST(rdma_ack_cm_event(event) == 0);
        if (type == RDMA_CM_EVENT_DISCONNECTED)
            return;
#ifndef FIXED /* BUG: the connection is healthy. */
        FAIL("impossible event %s", rdma_event_str(type));
#endif
    }
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct session session = is_server ? await_request() : dial(argv[1]);
    if (is_server) {
        MUST(rdma_accept(session.id, &patient) == 0);
        expect(&session, RDMA_CM_EVENT_ESTABLISHED);
    }
    barrier();
    MUST(rdma_disconnect(session.id) == 0);
    await_end(&session);
    close_session(&session);
}
