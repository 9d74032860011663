/*
 * A client makes an address handle for one datagram, and destroys it straight after the post.
 *
 * mlx5 copies the address into the request. Other adapters look it up when they send.
 */
#include "gallery.h"

static void client(struct end *end)
{
    connect_end(end);
    struct ibv_ah *ah = ibv_create_ah(end->pd, &end->path);
    MUST(ah);
    send_datagram(end, ah, 0, 64);
#ifdef FIXED
    await_completion(end);
    MUST(ibv_destroy_ah(ah) == 0);
#else
    MUST(ibv_destroy_ah(ah) == 0); /* BUG: the send may still need it. */
    await_completion(end);
#endif
}

static void server(struct end *end)
{
    receive_into(end, 0);
    connect_end(end);
    await_completion(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_UD);
    (is_server ? server : client)(&end);
    barrier();
    close_end(&end);
}
