/*
 * A server posts a UD receive that is just as long as the message.
 *
 * The first 40 bytes of every UD receive are for the route header, even if none was sent. The
 * sender sees a success all the same.
 */
#include "gallery.h"

enum { MESSAGE = 64 };

static void server(struct end *end)
{
#ifdef FIXED
    post_receive(end, end->mr, end->slots[0], GRH + MESSAGE);
#else
    post_receive(end, end->mr, end->slots[0], MESSAGE); /* BUG: 40 bytes short. */
#endif
    connect_end(end);
    await_completion(end);
}

static void client(struct end *end)
{
    struct ibv_ah *ah = ibv_create_ah(end->pd, &end->path);
    MUST(ah);
    connect_end(end);
    send_datagram(end, ah, 0, MESSAGE);
    await_completion(end);
    MUST(ibv_destroy_ah(ah) == 0);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_UD);
    (is_server ? server : client)(&end);
    close_end(&end);
}
