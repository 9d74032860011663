/*
 * A client gives up on a slow reply, and frees the buffer that it had posted for it.
 *
 * A receive cannot be taken back. The adapter holds on to the pages, writes the reply where the
 * process can no longer see it, and reports success.
 */
#include <sys/mman.h>

#include "gallery.h"

static void client(struct end *end)
{
    struct ibv_wc wc;
    char *reply = mmap(NULL, SLOT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *mr = ibv_reg_mr(end->pd, reply, SLOT, IBV_ACCESS_LOCAL_WRITE);
    MUST(mr);
    post_receive(end, mr, reply, SLOT);
    connect_end(end);

    usleep(1000);
    MUST(poll_some(end, 1, &wc) == 0);
    puts("timed out");
#ifdef FIXED
    await_completion(end);
    MUST(ibv_dereg_mr(mr) == 0);
    munmap(reply, SLOT);
#else
    munmap(reply, SLOT); /* BUG: the receive is still posted. */
    await_completion(end);
    MUST(ibv_dereg_mr(mr) == 0);
#endif
}

static void server(struct end *end)
{
    connect_end(end);
    usleep(10000);
    send_text(end, 0, "sorry to be late");
    await_completion(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    close_end(&end);
}
