/*
 * A server posts a receive, and then marks the end of a text in the middle of its buffer.
 *
 * From the post on the buffer is the adapter's. A message that came first would lose that byte.
 */
#include "gallery.h"

enum { LONGEST_TEXT = 1234 };

static void server(struct end *end)
{
    memset(end->slots[0], ' ', SLOT);
#ifdef FIXED
    end->slots[0][LONGEST_TEXT] = 0;
    receive_into(end, 0);
#else
    receive_into(end, 0);
    end->slots[0][LONGEST_TEXT] = 0; /* BUG: too late. */
#endif
    connect_end(end);
    await_completion(end);
}

static void client(struct end *end)
{
    connect_end(end);
    send_text(end, 0, "hello");
    await_completion(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    barrier();
    close_end(&end);
}
