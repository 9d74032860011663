/*
 * Two threads of a client each take the next free buffer, and send from it.
 *
 * The lock covers the look at the counter, and covers its increment, but not the gap between them.
 * A thread that loses the processor there takes the same buffer as the other.
 */
#include <pthread.h>

#include "gallery.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int next_slot;

static void *send_one(void *end)
{
    pthread_mutex_lock(&lock);
    int slot = next_slot;
#ifndef FIXED /* BUG: another thread can read the same value before this one moves it on. */
    pthread_mutex_unlock(&lock);
    pthread_mutex_lock(&lock);
#endif
    next_slot = slot + 1;
    pthread_mutex_unlock(&lock);
    send_text(end, slot, "request");
    return NULL;
}

static void client(struct end *end)
{
    pthread_t other;
    connect_end(end);
    MUST(pthread_create(&other, NULL, send_one, end) == 0);
    send_one(end);
    MUST(pthread_join(other, NULL) == 0);
    uint64_t first = await_completion(end).wr_id;
    if (await_completion(end).wr_id == first)
        FAIL("two threads sent from one buffer");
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
    barrier();
    close_end(&end);
}
