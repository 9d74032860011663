/*
 * A program frees its protection domain before the region in it, and ignores the result.
 *
 * The call fails with EBUSY. The kernel tidies up at exit, but a daemon that does this for each
 * job runs out of protection domains.
 */
#include "gallery.h"

static void run_job(struct ibv_context *context)
{
    static char buffer[SLOT];
    struct ibv_pd *pd = ibv_alloc_pd(context);
    MUST(pd);
    struct ibv_mr *mr = ibv_reg_mr(pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE);
    MUST(mr);
#ifdef FIXED
    MUST(ibv_dereg_mr(mr) == 0);
    MUST(ibv_dealloc_pd(pd) == 0);
#else
    ibv_dealloc_pd(pd); /* BUG: children go before their parents. */
    ibv_dereg_mr(mr);
#endif
}

int main(int argc, char **argv)
{
    meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    greet(&end);
    for (int job = 0; job < 3; job++)
        run_job(end.context);
    close_end(&end);
}
