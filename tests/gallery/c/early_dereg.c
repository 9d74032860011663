/*
 * A client registers its caller's buffer, posts a send, and deregisters it again.
 *
 * A short message is mostly gone before the deregistration is through. Here the server is slow to
 * post its receive, so the adapter needs the buffer again, for a resend.
 */
#include "gallery.h"

static void client(struct end *end)
{
    static char message[] = "from the caller's own memory";
    connect_end(end);
    struct ibv_mr *mr = ibv_reg_mr(end->pd, message, sizeof message, 0);
    MUST(mr);
    post_send(end, mr, message, sizeof message);
#ifdef FIXED
    await_completion(end);
    MUST(ibv_dereg_mr(mr) == 0);
#else
    MUST(ibv_dereg_mr(mr) == 0); /* BUG: the send needs its key until it completes. */
    await_completion(end);
#endif
}

static void server(struct end *end)
{
    connect_end(end);
    usleep(1000);
    receive_into(end, 0);
    await_completion(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    close_end(&end);
}
