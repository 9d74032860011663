/*
 * A server that once only received, for which RTR is enough, has since learned to reply.
 *
 * Some drivers refuse that post. Others take it, and never send it.
 */
#include "gallery.h"

static void server(struct end *end)
{
    receive_into(end, 0);
    move_to_rtr(end, plan_connection(end));
#ifdef FIXED /* BUG: without this, the queue pair cannot send. */
    move_to_rts(end, plan_connection(end));
#endif
    barrier();
    await_completion(end);
    send_text(end, 1, "reply");
    await_completion(end);
}

static void client(struct end *end)
{
    receive_into(end, 1);
    connect_end(end);
    send_text(end, 0, "request");
    await_completion(end);
    await_completion(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    close_end(&end);
}
