/*
 * A server on RoCE tells an IPv4 sender from an IPv6 one by the route header's first byte.
 *
 * An IPv4 header fills only the last 20 of the 40 bytes. Soft-RoCE leaves zeros in the first 20.
 * Hardware leaves anything, and now and then that looks like IP version 6.
 */
#include "gallery.h"

enum { MESSAGE = 64 };

static void server(struct end *end)
{
    receive_into(end, 0);
    connect_end(end);
    struct ibv_wc wc = await_completion(end);
    struct ibv_grh *grh = (struct ibv_grh *)end->slots[0];
    union ibv_gid sender = { .raw = { [10] = 0xff, [11] = 0xff } };
    MUST(wc.wc_flags & IBV_WC_GRH);
#ifdef FIXED
    struct ibv_ah_attr back;
    MUST(ibv_init_ah_from_wc(end->context, PORT, &wc, grh, &back) == 0);
    sender = back.grh.dgid;
#else
    if (*(uint8_t *)grh >> 4 == 6) /* BUG: with IPv4, this byte is undefined. */
        sender = grh->sgid;
    else
        memcpy(&sender.raw[12], (char *)grh + 32, 4);
#endif
    if (memcmp(&sender, &end->peer.gid, sizeof sender) != 0)
        FAIL("the route header names a sender that is not the client");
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
