/*
 * A client keeps each reply's buffer inside its request, and frees a request that has timed out.
 *
 * The block is small, so its page stays, and the late reply lands in whatever malloc puts there next.
 */
#include "gallery.h"

struct request {
    struct ibv_mr *mr;
    char header[100], reply[200];
};

static void client(struct end *end)
{
    struct request *request = malloc(sizeof *request);
    MUST(request);
    struct ibv_mr *mr = request->mr = ibv_reg_mr(end->pd, request->reply, 200, IBV_ACCESS_LOCAL_WRITE);
    MUST(mr);
    post_receive(end, mr, request->reply, 200);
    connect_end(end);
#ifndef FIXED
    free(request); /* BUG: the receive is still posted. */
#endif
    barrier();
    await_completion(end);
    MUST(ibv_dereg_mr(mr) == 0);
#ifdef FIXED
    free(request);
#endif
}

static void server(struct end *end)
{
    connect_end(end);
    barrier();
    send_text(end, 0, "sorry to be late");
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
