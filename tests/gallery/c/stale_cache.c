/*
 * A client keeps a cache of registrations by address, and nothing tells it when memory is freed.
 *
 * A region holds on to pages, not addresses. When a new buffer lands where an old one was, the cached
 * key still works, and the adapter sends what the old buffer held.
 */
#include <sys/mman.h>

#include "gallery.h"

static struct ibv_mr *cached;

static struct ibv_mr *region_of(struct end *end, void *buffer)
{
    if (!cached || cached->addr != buffer)
        MUST(cached = ibv_reg_mr(end->pd, buffer, SLOT, 0));
    return cached;
}

static void evict(void)
{
    MUST(!cached || ibv_dereg_mr(cached) == 0);
    cached = NULL;
}

static void release(void *buffer)
{
#ifdef FIXED
    evict();
#endif
    munmap(buffer, SLOT); /* BUG, without the eviction: the cache still has it. */
}

static void client(struct end *end)
{
    connect_end(end);
    for (int n = 0; n < 2; n++) {
        char *buffer = mmap(NULL, SLOT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        post_send(end, region_of(end, buffer), buffer, sprintf(buffer, "message %d", n) + 1);
        await_completion(end);
        release(buffer);
    }
    evict();
}

static void server(struct end *end)
{
    receive_into(end, 0);
    receive_into(end, 1);
    connect_end(end);
    await_completion(end);
    await_completion(end);
}

int main(int argc, char **argv)
{
    bool is_server = meet(argc, argv);
    struct end end = open_end(IBV_QPT_RC);
    (is_server ? server : client)(&end);
    close_end(&end);
}
