/*
 * A server posts several receives, so as never to run out, and points them all at one buffer.
 *
 * That works while the client sends one request at a time, as it does here. A second would
 * overwrite the first while the server reads it.
 */
#include "gallery.h"

static void server(struct end *end)
{
    for (int slot = 0; slot < 4; slot++) {
#ifdef FIXED
        receive_into(end, slot);
#else
        receive_into(end, 0); /* BUG: each receive in flight needs its own buffer. */
#endif
    }
    connect_end(end);
    await_completion(end);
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
