/*
 * A client writes its next reading into the buffer of the last, which has had time enough to leave.
 *
 * The adapter reads a buffer when it gets to it, and again for a resend. Until the completion, the
 * buffer is the adapter's.
 */
#include "gallery.h"

static void client(struct end *end)
{
    connect_end(end);
    send_text(end, 0, "20 degrees");
    usleep(5); /* Takes the next reading. */
#ifdef FIXED
    await_completion(end);
    send_text(end, 0, "21 degrees");
#else
    send_text(end, 0, "21 degrees"); /* BUG: the first send may not have been read yet. */
    await_completion(end);
#endif
    await_completion(end);
}

static void server(struct end *end)
{
    receive_into(end, 0);
    receive_into(end, 1);
    connect_end(end);
    await_completion(end);
    await_completion(end);
    if (strcmp(end->slots[0], "20 degrees") != 0)
        FAIL("the first reading came as \"%s\"", end->slots[0]);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    close_end(&end);
}
