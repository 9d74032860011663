/*
 * A client connects again, keeps its old id until TIMEWAIT_EXIT, and then cleans up "the" connection.
 *
 * That event comes long after the disconnect, and by then the connection is a new and healthy one.
 */
#include "gallery_cm.h"

static struct session serve(void)
{
    struct session session = await_request();
    MUST(rdma_accept(session.id, &patient) == 0);
    expect(&session, RDMA_CM_EVENT_ESTABLISHED);
    return session;
}

static void server(void)
{
    for (int connections = 0; connections < 2; connections++) {
        struct session session = serve();
        barrier();
        expect(&session, RDMA_CM_EVENT_DISCONNECTED);
        MUST(rdma_disconnect(session.id) == 0);
        close_session(&session);
    }
}

static void end_connection(struct session *session)
{
    MUST(rdma_disconnect(session->id) == 0);
    expect(session, RDMA_CM_EVENT_DISCONNECTED);
}

static void client(const char *server)
{
    struct session old = dial(server);
    barrier();
    end_connection(&old);
    rdma_destroy_qp(old.id);
    unfurnish(&old.end);

    struct session current = dial_on(old.events, server);
    barrier();
    MUST(expect(&current, RDMA_CM_EVENT_TIMEWAIT_EXIT) == old.id);
#ifdef FIXED
    MUST(rdma_destroy_id(old.id) == 0);
    post_remote(&current.end, IBV_WR_RDMA_WRITE, 0, 0); /* Its work goes on. */
    await_completion(&current.end);
    end_connection(&current);
#else
    end_connection(&current); /* BUG: the event is not of this id. */
    MUST(rdma_destroy_id(old.id) == 0);
#endif
    close_session(&current);
}

int main(int argc, char **argv)
{
    meet(argc, argv) ? server() : client(argv[1]);
}
