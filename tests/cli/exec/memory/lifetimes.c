/* What closing a device gives back, and refusals that a correct program provokes. */

#include <sys/resource.h>

static char *queues[8][2];

/* Soft-RoCE leaves a device's queues mapped when it is closed, and they hold its file open. */
static void note_queues(void)
{
    char line[512], *(*next)[2] = queues;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        next += strstr(line, "/uverbs") && sscanf(line, "%p-%p", &(*next)[0], &(*next)[1]) == 2;
}

static void close_device(struct ibv_context *device)
{
    CHECK(!ibv_close_device(device));
    for (int n = 0; queues[n][0]; n++)
        CHECK(!munmap(queues[n][0], queues[n][1] - queues[n][0]));
}

static void closing_destroys(void)
{
    open_device();
    struct ibv_context *first = context;
    struct ibv_mr *target = plain_mr;
    CHECK((far = new_qp(IBV_QPT_RC)));
    note_queues();
    open_device();
    CHECK((near = new_qp(IBV_QPT_RC)));
    link_to(near, far->qp_num);
    link_to(far, near->qp_num);
    struct ibv_mr keys = *target;
    CHECK(!store(&keys, keys.addr, "open"));
    close_device(first);
    CHECK(store(&keys, keys.addr, "closed") == IBV_WC_RETRY_EXC_ERR && !strcmp(keys.addr, "open"));
}

static void closing_unlocks(void)
{
    drop_privilege();
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ PAGE, PAGE }));
    open_device();
    REFUSED(ibv_reg_mr(pd, plain, 1, OPEN), ENOMEM);
    note_queues();
    close_device(context);
    open_device();
}

/* RoCE takes neither a path without a GRH nor one from an empty entry of the GID table. */
static void refusals_are_handled(void)
{
    set_up();
    struct ibv_ah_attr path = { { .hop_limit = 1, .sgid_index = 9 }, .port_num = 1 };
    CHECK(!ibv_query_gid(context, 1, 1, &path.grh.dgid) && !ibv_create_ah(pd, &path));
    path.is_global = 1;
    CHECK(!ibv_create_ah(pd, &path));
    path.grh.sgid_index = 1;
    CHECK(ibv_create_ah(pd, &path) && !store(plain_mr, plain + 64, "goes on"));
}

int main(int argc, char **argv)
{
    RUN(closing_destroys); RUN(closing_unlocks); RUN(refusals_are_handled);
    return 2;
}
