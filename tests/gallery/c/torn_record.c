/*
 * A client READs a small record that the server keeps rewriting, and trusts what it gets.
 *
 * The adapter reads a cache line at a time, so even one packet can hold parts of two versions.
 */
#include "gallery.h"

enum { SIZE = 256 };

static void client(struct end *end)
{
    connect_end(end);
    for (int reads = 0; reads < 8; reads++) {
        post_remote(end, IBV_WR_RDMA_READ, 0, SIZE);
        await_completion(end);
        if (is_all(end->slots[0], SIZE, end->slots[0][0]))
            continue;
#ifndef FIXED /* BUG: a record that fails its check must be read again. */
        FAIL("the record is corrupt");
#endif
    }
}

static void server(struct end *end)
{
    connect_end(end);
    for (int version = 1; version < 60; version++) {
        memset(end->slots[0], version, SIZE);
        usleep(3);
    }
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    barrier();
    close_end(&end);
}
