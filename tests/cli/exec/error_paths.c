/* Makes a PD and a CQ. Unless it is given an argument, it mishandles the failure of each. */
#include <infiniband/verbs.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int careful = argc > 1, status = 1;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;
    if (!context)
        return 1;

    struct ibv_pd *pd = ibv_alloc_pd(context);
    if (!pd && careful)
        return 1;
    printf("PD %u\n", pd->handle);

    struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    if (cq) {
        status = ibv_destroy_cq(cq);
    } else {
        perror(argv[0]);
        if (!careful)
            return 1;
    }
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
    ibv_free_device_list(devices);
    return status;
}
