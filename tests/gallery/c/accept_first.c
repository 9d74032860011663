/*
 * A server posts its first receive when the connection is established.
 *
 * The client is free to send as soon as the server accepts. A message that wins the race meets an
 * RNR NAK.
 */
#include "gallery_cm.h"

static void server(struct session *session)
{
#ifdef FIXED
    receive_into(&session->end, 0);
#endif
    MUST(rdma_accept(session->id, &patient) == 0);
    expect(session, RDMA_CM_EVENT_ESTABLISHED);
#ifndef FIXED
    receive_into(&session->end, 0); /* BUG: this belongs before the accept. */
#endif
    await_completion(&session->end);
}

static void client(struct session *session)
{
    send_text(&session->end, 0, "request");
    await_completion(&session->end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct session session = is_server ? await_request() : dial(argv[1]);
    (is_server ? server : client)(&session);
    hang_up(&session);
}
