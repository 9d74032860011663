/* Hangs in the way that its argument names. */
#include <infiniband/verbs.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static void *rest(void *unused)
{
    pause();
    return unused;
}

static void *lock_twice(void *unused)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    pthread_mutex_lock(&mutex);
    return unused;
}

int main(int argc, char **argv)
{
    const char *how = argc > 1 ? argv[1] : "";
    if (!strcmp(how, "lock"))
        lock_twice(NULL);
    /* The one that is stuck comes after more threads than a hang's explanation lists. */
    for (int i = 0; !strcmp(how, "crowd") && i <= 40; i++)
        pthread_create(&(pthread_t){ 0 }, NULL, i < 40 ? rest : lock_twice, NULL);
    while (!strcmp(how, "spin"))
        ;
    if (!strcmp(how, "on-error") && ibv_get_device_list(NULL))
        return 0;
    return pause();
}
