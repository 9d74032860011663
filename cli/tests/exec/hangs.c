/* Hangs in the way that its argument names. */
#include <infiniband/verbs.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    const char *how = argc > 1 ? argv[1] : "";
    while (!strcmp(how, "lock"))
        pthread_mutex_lock(&mutex);
    while (!strcmp(how, "spin"))
        ;
    if (!strcmp(how, "on-error") && ibv_get_device_list(NULL))
        return 0;
    return pause();
}
