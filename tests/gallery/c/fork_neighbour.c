/*
 * A client keeps its settings beside a registered buffer, and forks a helper that reads them.
 *
 * After ibv_fork_init a child gets no page that holds a registered byte, so the helper crashes.
 */
#include <sys/wait.h>

#include "gallery.h"

static _Alignas(4096) struct {
    char settings[64];
#ifdef FIXED /* BUG: without this, the two share a page. */
    _Alignas(4096)
#endif
    char buffer[64];
} state = { .settings = "verbose" };

static void client(struct end *end)
{
    int status;
    struct ibv_mr *mr = ibv_reg_mr(end->pd, state.buffer, 64, IBV_ACCESS_LOCAL_WRITE);
    MUST(mr);
    pid_t helper = fork();
    if (helper == 0)
        _exit(state.settings[0] != 'v');
    MUST(waitpid(helper, &status, 0) == helper && ibv_dereg_mr(mr) == 0);
    if (status != 0)
        FAIL("the helper failed");
    greet(end);
}

static void server(struct end *end)
{
    greet(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    MUST(ibv_fork_init() == 0);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    barrier();
    close_end(&end);
}
