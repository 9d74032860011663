/* Both ends of some rsockets, as rsocket(7) describes them. The argument is a port's address. */

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #holds), exit(1)))
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

/* The stream is several times as long as the buffers. */
enum { PATIENCE = 60000, PAUSE = 500000, LENGTH = 600000 };

static struct sockaddr_in own = { .sin_family = AF_INET }, service;
static int listener, client, server;
static char sent[LENGTH], received[LENGTH];

static int bound(struct sockaddr_in *name)
{
    int fd = rsocket(AF_INET, SOCK_STREAM, 0), maps = 1;
    CHECK(fd >= 0 && !rsetsockopt(fd, SOL_RDMA, RDMA_IOMAPSIZE, &maps, sizeof maps));
    CHECK(!rbind(fd, (void *)&own, sizeof own));
    CHECK(!rgetsockname(fd, (void *)name, &(socklen_t){ sizeof *name }) && name->sin_port);
    return fd;
}

static short awaited(int fd, short events)
{
    struct pollfd watched = { fd, events };
    CHECK(rpoll(&watched, 1, PATIENCE) == 1);
    return watched.revents;
}

static int error_of(int fd)
{
    int error = -1;
    CHECK(!rgetsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error }));
    return error;
}

static pthread_t in_thread(void *(*work)(void *))
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, work, NULL));
    return thread;
}

static void *accept_one(void *unused)
{
    CHECK((server = raccept(listener, NULL, NULL)) >= 0);
    return NULL;
}

static void the_ends_know_each_other(void)
{
    struct sockaddr_in name, peer;
    pthread_t acceptor = in_thread(accept_one);
    CHECK(!rconnect(client = bound(&name), (void *)&service, sizeof service));
    CHECK(!pthread_join(acceptor, NULL));
    CHECK(!rgetpeername(server, (void *)&peer, &(socklen_t){ sizeof peer }));
    CHECK(peer.sin_port == name.sin_port && peer.sin_addr.s_addr == own.sin_addr.s_addr);
}

static void a_port_without_a_listener_refuses(void)
{
    struct sockaddr_in deaf, name;
    int holder = bound(&deaf), fd = bound(&name);
    FAILS(rconnect(fd, (void *)&deaf, sizeof deaf), ECONNREFUSED);
    FAILS(rconnect(fd, (void *)&deaf, sizeof deaf), ENOTCONN);
    CHECK(error_of(fd) == ECONNREFUSED && !rclose(fd) && !rclose(holder));
}

static void data_can_be_awaited_and_peeked_at(void)
{
    char text[8] = "";
    struct iovec parts[] = { { "ab", 2 }, { "cd", 3 } };
    FAILS(rrecv(server, text, sizeof text, MSG_DONTWAIT), EAGAIN);
    CHECK(awaited(client, POLLIN | POLLOUT) == POLLOUT && rwritev(client, parts, 2) == 5);
    CHECK(awaited(server, POLLIN) == POLLIN && rrecv(server, text, 1, MSG_PEEK) == 1);
    CHECK(rrecv(server, text, 5, MSG_WAITALL) == 5 && !strcmp(text, "abcd"));
}

static void *send_all(void *unused)
{
    CHECK(rsend(client, sent, LENGTH, 0) == LENGTH);
    return NULL;
}

static void a_long_stream_arrives_in_order(void)
{
    for (int n = 0; n < LENGTH; n++)
        sent[n] = n % 251;
    pthread_t sender = in_thread(send_all);
    for (int at = 0, got; at < LENGTH; at += got)
        CHECK((got = rread(server, received + at, LENGTH - at < 7001 ? LENGTH - at : 7001)) > 0);
    CHECK(!pthread_join(sender, NULL) && !memcmp(sent, received, LENGTH));
}

static void a_mapped_buffer_is_written_before_later_data(void)
{
    static char window[64];
    char byte;
    CHECK(riomap(server, window, sizeof window, PROT_WRITE, 0, 4096) == 4096);
    CHECK(!usleep(PAUSE) && riowrite(client, "early", 6, 4096, 0) == 0);
    CHECK(rwrite(server, "!", 1) == 1 && rread(client, &byte, 1) == 1);
    CHECK(riowrite(client, "direct", 7, 4096 + 8, 0) == 7 && rwrite(client, "!", 1) == 1);
    CHECK(rread(server, &byte, 1) == 1 && !strcmp(window + 8, "direct"));
    CHECK(!riounmap(server, window, sizeof window));
}

static void a_shutdown_ends_one_direction(void)
{
    char byte;
    CHECK(rwrite(client, "x", 1) == 1 && !rshutdown(client, SHUT_WR));
    CHECK(rread(server, &byte, 1) == 1 && rread(server, &byte, 1) == 0);
    CHECK(rwrite(server, "y", 1) == 1 && rread(client, &byte, 1) == 1 && byte == 'y');
    CHECK(!rclose(server) && rread(client, &byte, 1) == 0 && !rclose(client));
}

static void a_connection_completes_in_the_background(void)
{
    struct sockaddr_in name;
    pthread_t acceptor = in_thread(accept_one);
    CHECK(!rfcntl(client = bound(&name), F_SETFL, O_NONBLOCK));
    FAILS(rconnect(client, (void *)&service, sizeof service), EINPROGRESS);
    CHECK(awaited(client, POLLOUT) == POLLOUT && !pthread_join(acceptor, NULL));
    CHECK(error_of(client) == 0);
}

static void half_of_the_buffer_is_open_until_the_peer_makes_a_call(void)
{
    int taken = 0;
    for (int more; (more = rsend(client, sent, 4096, 0)) > 0;)
        taken += more;
    CHECK(errno == EAGAIN && taken == 65536 && awaited(server, POLLIN) == POLLIN);
    CHECK(awaited(client, POLLOUT) == POLLOUT && rrecv(server, received, taken, MSG_WAITALL) == taken);
    FAILS(rrecv(server, received, 0, MSG_DONTWAIT), EAGAIN);
}

static pthread_t reader;

static void ignore(int signal) {}

static void *interrupt_twice(void *unused)
{
    CHECK(!usleep(PAUSE) && !pthread_kill(reader, SIGUSR1) && !usleep(PAUSE) && rwrite(client, "!", 1) == 1);
    CHECK(!usleep(PAUSE) && !pthread_kill(reader, SIGUSR2));
    return NULL;
}

static void only_a_signal_without_restart_ends_a_wait(void)
{
    CHECK(!sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore, .sa_flags = SA_RESTART }, NULL));
    CHECK(!sigaction(SIGUSR2, &(struct sigaction){ .sa_handler = ignore }, NULL));
    reader = pthread_self();
    pthread_t other = in_thread(interrupt_twice);
    CHECK(rread(server, received, 1) == 1);
    FAILS(rread(server, received, 1), EINTR);
    CHECK(!pthread_join(other, NULL));
}

static void a_sender_hears_of_a_close_only_when_it_has_no_room(void)
{
    CHECK(!rclose(client) && rread(server, received, 1) == 0 && rwrite(server, "bye", 3) == 3);
    while (rwrite(server, sent, 4096) > 0) {}
    CHECK(!rclose(server));
}

int main(int count, char **args)
{
    CHECK(count == 2 && inet_pton(AF_INET, args[1], &own.sin_addr));
    CHECK(!rlisten(listener = bound(&service), 4));

    a_port_without_a_listener_refuses();
    the_ends_know_each_other();
    data_can_be_awaited_and_peeked_at();
    a_long_stream_arrives_in_order();
    a_mapped_buffer_is_written_before_later_data();
    a_shutdown_ends_one_direction();
    a_connection_completes_in_the_background();
    half_of_the_buffer_is_open_until_the_peer_makes_a_call();
    only_a_signal_without_restart_ends_a_wait();
    a_sender_hears_of_a_close_only_when_it_has_no_room();
    CHECK(!rclose(listener));
    return 0;
}
