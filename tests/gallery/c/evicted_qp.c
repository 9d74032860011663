/*
 * A program retires its connection, and its common clean-up then destroys the same queue pair.
 *
 * The first destroy frees the library's object. The second follows whatever is there by then.
 */
#include "gallery.h"

static void retire(struct end *end)
{
    MUST(ibv_destroy_qp(end->qp) == 0);
#ifdef FIXED /* BUG: without this, the pointer dangles. */
    end->qp = NULL;
#endif
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    greet(&end);
    if (!is_server)
        retire(&end);
    if (end.qp)
        ibv_destroy_qp(end.qp);
    unfurnish(&end);
    MUST(ibv_close_device(end.context) == 0);
}
