/*
 * Two programs use RDMA if their ports look fit for it, and otherwise their TCP connection.
 *
 * They take a port without a LID for one that is not set up. No RoCE port has a LID, so there they
 * always fall back, and every test passes.
 */
#include "gallery.h"

static bool is_usable(struct end *end)
{
    struct ibv_port_attr port;
    MUST(ibv_query_port(end->context, PORT, &port) == 0);
#ifdef FIXED
    return port.state == IBV_PORT_ACTIVE;
#else
    return port.lid != 0; /* BUG: only InfiniBand has LIDs. */
#endif
}

int main(int argc, char **argv)
{
    meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    if (is_usable(&end))
        greet(&end);
    else
        swap("hello", end.slots[0], sizeof "hello");
    MUST(strcmp(end.slots[0], "hello") == 0);
    close_end(&end);
}
