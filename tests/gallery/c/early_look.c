/*
 * A client reads a record from the server, and looks at it as soon as the post returns.
 *
 * A post only queues the request. The bytes are there when its completion has been polled.
 */
#include "gallery.h"

static void client(struct end *end)
{
    connect_end(end);
    post_remote(end, IBV_WR_RDMA_READ, 0, 64);
#ifdef FIXED /* BUG: without this, the READ has hardly begun. */
    await_completion(end);
#endif
    if (strcmp(end->slots[0], "record") != 0)
        FAIL("the record is empty");
}

static void server(struct end *end)
{
    strcpy(end->slots[0], "record");
    connect_end(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    barrier();
    close_end(&end);
}
