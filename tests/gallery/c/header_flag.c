/*
 * A server takes the first byte of a WRITE for a sign that all of it has come.
 *
 * Even one packet lands a cache line at a time. A flag in a second WRITE follows them all.
 */
#include "gallery.h"

enum { SIZE = 512 };

static void client(struct end *end)
{
    connect_end(end);
    usleep(100);
    memset(end->slots[0], 1, SIZE);
    post_remote(end, IBV_WR_RDMA_WRITE, 0, SIZE);
#ifdef FIXED
    end->slots[1][0] = 1;
    post_remote(end, IBV_WR_RDMA_WRITE, 1, 1);
    await_completion(end);
#endif
    await_completion(end);
}

static void server(struct end *end)
{
    connect_end(end);
#ifdef FIXED
    await_byte(end->slots[1], 1);
#else
    await_byte(end->slots[0], 1); /* BUG: the rest may be on its way. */
#endif
    if (!is_all(end->slots[0], SIZE, 1))
        FAIL("the message is incomplete");
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    barrier();
    close_end(&end);
}
