/* Ends of conversations between two hosts. The first argument names one, and each prints what it saw. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define AT(address) (struct sockaddr *)&(address), sizeof(address)

static struct sockaddr_in any = {AF_INET}, server = {AF_INET};
static unsigned char buffer[1 << 16];
static double start;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9 - start;
}

static void set(int fd, int level, int name, int value) {
    assert(!setsockopt(fd, level, name, &value, sizeof value));
}

static void report(long result) {
    printf("%s at %.1f s\n", result < 0 ? strerrorname_np(errno) : result ? "data" : "end", now());
}

static int accepted(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert(!bind(fd, AT(any)) && !listen(fd, 1));
    return accept(fd, NULL, NULL);
}

static int connected(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert(!connect(fd, AT(server)));
    return fd;
}

/* After 2 s, sends 16 MiB. */
static void source(void) {
    int fd = accepted();
    sleep(2);
    for (int round = 0; round < 256; round++)
        assert(write(fd, memset(buffer, round, sizeof buffer), sizeof buffer) == sizeof buffer);
}

static void sink(void) {
    long total = 0, len;
    for (int fd = connected(); (len = read(fd, buffer, sizeof buffer)) > 0;)
        for (int i = 0; i < len; i++) assert(buffer[i] == total++ >> 16);
    assert(total == 256 << 16);
    report(len);
}

static void idle(void) {
    accepted(), pause();
}

static void call(void) {
    report(connect(socket(AF_INET, SOCK_STREAM, 0), AT(server)));
}

static void speak(int user_timeout) {
    int fd = connected();
    set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, user_timeout);
    sleep(2);
    assert(write(fd, "x", 1) == 1);
    report(read(fd, buffer, 1));
}

static void keep_alive(void) {
    int fd = connected();
    set(fd, SOL_SOCKET, SO_KEEPALIVE, 1), set(fd, IPPROTO_TCP, TCP_KEEPIDLE, 10);
    set(fd, IPPROTO_TCP, TCP_KEEPINTVL, 2), set(fd, IPPROTO_TCP, TCP_KEEPCNT, 3);
    report(read(fd, buffer, 1));
}

static void rebind(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert(!bind(fd, AT(any)) && !listen(fd, 1) && !close(accept(fd, NULL, NULL)) && !close(fd));
    usleep(1000);
    for (fd = socket(AF_INET, SOCK_STREAM, 0); bind(fd, AT(any)); sleep(1)) assert(errno == EADDRINUSE);
    printf("bound at %.0f s\n", now());
}

static void scatter(void) {
    for (int fd = socket(AF_INET, SOCK_DGRAM, 0), number = 0; number < 10; number++, usleep(1000))
        assert(sendto(fd, &(char){'0' + number}, 1, 0, AT(server)) == 1);
}

/* It fails unless it gets as many as were sent. */
static void gather(void) {
    int fd = socket(AF_INET, SOCK_DGRAM, 0), count = 0;
    assert(!bind(fd, AT(any)) && !setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1}, 16));
    while (read(fd, buffer + count, 1) == 1) count++;
    printf("got <%s>\n", buffer);
    exit(count != 10);
}

/* Binds an abstract name that the other host has too, and is the one that its own host reaches. */
static void abstract(void) {
    static const struct sockaddr_un name = {AF_UNIX, "\0service"};
    struct sockaddr_un seen = {0};
    socklen_t len = offsetof(struct sockaddr_un, sun_path) + 8, room = sizeof seen;
    int fd = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    assert(connect(client, (struct sockaddr *)&name, len) && errno == ECONNREFUSED);
    assert(!bind(fd, (struct sockaddr *)&name, len) && !listen(fd, 1));
    assert(bind(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&name, len) && errno == EADDRINUSE);
    assert(!connect(client, (struct sockaddr *)&name, len) && accept(fd, NULL, NULL) >= 0);
    assert(!getpeername(client, (struct sockaddr *)&seen, &room) && room == len && !memcmp(&seen, &name, len));
    sleep(1);
}

int main(int count, char **args) {
    start = now();
    any.sin_port = server.sin_port = htons(7);
    server.sin_addr.s_addr = inet_addr(count > 2 ? args[2] : "127.1.0.1");
#define MODE(name, call) if (!strcmp(args[1], name)) return call, 0
    MODE("source", source());
    MODE("sink", sink());
    MODE("idle", idle());
    MODE("call", call());
    MODE("speak", speak(0));
    MODE("speak_briefly", speak(5000));
    MODE("keep_alive", keep_alive());
    MODE("rebind", rebind());
    MODE("scatter", scatter());
    MODE("gather", gather());
    MODE("abstract", abstract());
    abort();
}
