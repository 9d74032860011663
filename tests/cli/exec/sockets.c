/* What Linux's TCP and UDP do on the loopback. It passes outside a run too. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) \
    do { if (!(holds)) { printf("line %d: %s (errno %d)\n", __LINE__, #holds, errno); exit(1); } } while (0)
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))
#define AT(address) (struct sockaddr *)&(address), sizeof(address)

/* On the real clock, polls, plain reads and plain writes give a Unix socket's answers. */
static int is_exact;
static char buffer[1 << 20];

static int option(int fd, int level, int name) {
    int value = -1;
    CHECK(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) == 0);
    return value;
}

static void set(int fd, int level, int name, int value) {
    CHECK(setsockopt(fd, level, name, &value, sizeof value) == 0);
}

static int events(int fd, int wanted, int patience) {
    struct pollfd it = {fd, wanted, 0};
    CHECK(poll(&it, 1, patience) >= 0);
    return it.revents;
}

static struct sockaddr_in name_of(int fd) {
    struct sockaddr_in name;
    CHECK(getsockname(fd, (struct sockaddr *)&name, &(socklen_t){sizeof name}) == 0);
    return name;
}

static int bound(int type, struct sockaddr_in *name) {
    int fd = socket(AF_INET, type, 0);
    *name = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    CHECK(bind(fd, AT(*name)) == 0);
    *name = name_of(fd);
    return fd;
}

static struct sockaddr_in connected(int ends[2]) {
    struct sockaddr_in name;
    int listener = bound(SOCK_STREAM, &name);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(listen(listener, 1) == 0 && connect(ends[0], AT(name)) == 0);
    CHECK((ends[1] = accept(listener, NULL, NULL)) >= 0 && close(listener) == 0);
    return name;
}

static void unconnected(void) {
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in name = name_of(fd);
    CHECK(name.sin_family == AF_INET && name.sin_port == 0 && fcntl(fd, F_GETFD) == FD_CLOEXEC);
    CHECK(option(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET && option(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM);
    CHECK(option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP && !option(fd, IPPROTO_TCP, TCP_NODELAY));
    set(fd, IPPROTO_TCP, TCP_NODELAY, 5), set(fd, SOL_SOCKET, SO_SNDBUF, 10000);
    CHECK(option(fd, IPPROTO_TCP, TCP_NODELAY) == 1 && option(fd, SOL_SOCKET, SO_SNDBUF) == 20000);
    FAILS(setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){0}, 4), EINVAL);
    FAILS(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, "", 1), EINVAL);
    FAILS(setsockopt(fd, IPPROTO_TCP, 999, &fd, 4), ENOPROTOOPT);
    FAILS(setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &fd, 4), ENOPROTOOPT);
    FAILS(recv(fd, buffer, 1, 0), ENOTCONN);
    FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
    FAILS(shutdown(fd, SHUT_WR), ENOTCONN);
    FAILS(accept(fd, NULL, NULL), EINVAL);
    FAILS(getpeername(fd, (struct sockaddr *)&name, &(socklen_t){sizeof name}), ENOTCONN);
    FAILS(bind(fd, (struct sockaddr *)&name, 3), EINVAL);
    FAILS(bind(fd, (struct sockaddr *)8, sizeof name), EFAULT);
    name.sin_family = AF_UNIX;
    FAILS(connect(fd, AT(name)), EAFNOSUPPORT);
}

static void refusal(void) {
    struct sockaddr_in name;
    int server = bound(SOCK_STREAM, &name), patient = socket(AF_INET, SOCK_STREAM, 0);
    int hasty = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    FAILS(connect(patient, AT(name)), ECONNREFUSED);
    FAILS(connect(hasty, AT(name)), EINPROGRESS);
    CHECK(events(hasty, POLLOUT, 5000) == (POLLOUT | POLLERR | POLLHUP));
    CHECK(option(hasty, SOL_SOCKET, SO_ERROR) == ECONNREFUSED && !option(hasty, SOL_SOCKET, SO_ERROR));
    FAILS(connect(hasty, AT(name)), ECONNABORTED);
    CHECK(listen(server, 5) == 0 && connect(patient, AT(name)) == 0);
    FAILS(connect(patient, AT(name)), EISCONN);
    FAILS(connect(hasty, AT(name)), EINPROGRESS);
    CHECK(events(hasty, POLLIN | POLLOUT, 5000) == POLLOUT && !option(hasty, SOL_SOCKET, SO_ERROR));
    /* Those that were never accepted are reset. */
    close(server);
    FAILS(read(patient, buffer, 1), ECONNRESET);
}

static void nothing(int signal) {}

static void listening(void) {
    struct sockaddr_in name, peer;
    int server = bound(SOCK_STREAM, &name), clients[3];
    CHECK(listen(server, 1) == 0 && option(server, SOL_SOCKET, SO_ACCEPTCONN));
    CHECK(events(server, POLLIN | POLLOUT, 0) == 0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = nothing}, NULL);
    ualarm(200000, 0);
    FAILS(accept(server, NULL, NULL), EINTR);
    CHECK(setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 20000}, 16) == 0);
    FAILS(accept(server, NULL, NULL), EAGAIN);
    for (int i = 0; i < 3; i++) {
        clients[i] = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        FAILS(connect(clients[i], AT(name)), EINPROGRESS);
        CHECK(events(clients[i], POLLOUT, 100) == (i < 2 ? POLLOUT : 0));
    }
    FAILS(connect(clients[2], AT(name)), EALREADY);
    FAILS(send(clients[2], "x", 1, 0), EAGAIN);
    CHECK(write(clients[0], "early", 5) == 5);
    for (int i = 0; i < 3; i++) {
        CHECK(events(server, POLLIN, 5000) == POLLIN);
        int fd = accept(server, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
        CHECK(peer.sin_port == name_of(clients[i]).sin_port && name_of(fd).sin_port == name.sin_port);
        /* It inherits the timeout. */
        if (i == 0) CHECK(read(fd, buffer, 9) == 5); else FAILS(read(fd, buffer, 9), EAGAIN);
    }
    CHECK(events(server, POLLIN, 0) == 0 && shutdown(server, SHUT_RDWR) == 0);
    FAILS(accept(server, NULL, NULL), EINVAL);
}

static void *accept_one(void *fd) {
    return (void *)(long)accept((long)fd, NULL, NULL);
}

/* A thread that waits keeps its socket open, and programs call it to have it stop. */
static void stopping(void) {
    struct sockaddr_in name;
    long server = bound(SOCK_STREAM, &name);
    int client = socket(AF_INET, SOCK_STREAM, 0);
    pthread_t waiter;
    void *accepted;
    CHECK(listen(server, 1) == 0 && pthread_create(&waiter, NULL, accept_one, (void *)server) == 0);
    usleep(500000);
    CHECK(close(server) == 0 && connect(client, AT(name)) == 0);
    CHECK(pthread_join(waiter, &accepted) == 0 && (long)accepted >= 0);
    FAILS(connect(socket(AF_INET, SOCK_STREAM, 0), AT(name)), ECONNREFUSED);
}

static void closing(void) {
    int ends[2], count;
    struct sockaddr_in name = connected(ends);
    CHECK(write(ends[0], "abc", 3) == 3 && shutdown(ends[0], SHUT_WR) == 0);
    CHECK(events(ends[1], POLLRDHUP, 5000) == POLLRDHUP && recv(ends[1], buffer, 2, MSG_PEEK) == 2);
    CHECK(ioctl(ends[1], FIONREAD, &count) == 0 && count == 3);
    CHECK(read(ends[1], buffer, 9) == 3 && read(ends[1], buffer, 9) == 0);
    if (is_exact) CHECK(sendto(ends[1], "de", 2, 0, AT(name)) == 2); else CHECK(write(ends[1], "de", 2) == 2);
    CHECK(read(ends[0], buffer, 9) == 2 && ioctl(ends[0], TIOCOUTQ, &count) == 0 && count <= 1);
    CHECK(close(ends[1]) == 0 && read(ends[0], buffer, 9) == 0);
    FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);

    /* One write to a peer that has closed succeeds. That peer's port is in TIME_WAIT. */
    name = connected(ends);
    CHECK(close(ends[1]) == 0 && read(ends[0], buffer, 1) == 0 && write(ends[0], "x", 1) == 1);
    CHECK(events(ends[0], 0, 5000) & POLLHUP);
    FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);
    name = connected(ends);
    CHECK(close(ends[1]) == 0 && read(ends[0], buffer, 1) == 0 && close(ends[0]) == 0);
    FAILS(bind(socket(AF_INET, SOCK_STREAM, 0), AT(name)), EADDRINUSE);
}

static void resets(void) {
    int ends[2];
    connected(ends);
    CHECK(write(ends[0], "unread", 6) == 6 && events(ends[1], POLLIN, 5000) && write(ends[1], "ab", 2) == 2);
    CHECK(close(ends[1]) == 0 && events(ends[0], 0, 5000) == (POLLERR | POLLHUP));
    CHECK(read(ends[0], buffer, 9) == 2);
    FAILS(read(ends[0], buffer, 9), ECONNRESET);
    CHECK(read(ends[0], buffer, 9) == 0);

    connected(ends);
    CHECK(setsockopt(ends[1], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, 8) == 0);
    CHECK(close(ends[1]) == 0 && events(ends[0], 0, 5000));
    FAILS(send(ends[0], "x", 1, 0), ECONNRESET);
    FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);
    if (!is_exact) return;

    /* A writer that is blocked gets no SIGPIPE. */
    connected(ends);
    if (fork() == 0) usleep(100000), _exit(0);
    close(ends[1]);
    while (write(ends[0], buffer, sizeof buffer) > 0) {}
    CHECK(errno == ECONNRESET && wait(NULL) > 0);
}

static void bulk(void) {
    enum { ROUNDS = 12 };
    int ends[2], file = fileno(tmpfile()), status, poller = epoll_create1(0);
    long total = 0, len;
    connected(ends);
    for (int i = 0; i < sizeof buffer; i++) buffer[i] = i % 251;
    CHECK(write(file, buffer, sizeof buffer) == sizeof buffer);
    if (fork() == 0) {
        int copy = dup(ends[0]);
        for (int i = 0; i < ROUNDS; i += 2) {
            CHECK(write(copy, buffer, sizeof buffer) == sizeof buffer);
            CHECK(sendfile(copy, file, &(off_t){0}, sizeof buffer) == sizeof buffer);
        }
        _exit(0);
    }
    close(ends[0]);
    usleep(50000);
    struct epoll_event event = {EPOLLIN | EPOLLET};
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, ends[1], &event) == 0);
    for (char piece[30000]; (len = recv(ends[1], piece, sizeof piece, MSG_DONTWAIT));) {
        if (len < 0) CHECK(errno == EAGAIN && epoll_wait(poller, &event, 1, 20000) == 1);
        for (int i = 0; i < len; i++) CHECK(piece[i] == buffer[total++ % sizeof buffer]);
    }
    CHECK(total == ROUNDS * sizeof buffer && wait(&status) > 0 && status == 0);
}

static void sharing(void) {
    struct sockaddr_in name;
    close(bound(SOCK_STREAM, &name));
    for (int i = 0, names[] = {SO_REUSEADDR, SO_REUSEPORT}; i < 2; i++) {
        int one = socket(AF_INET, SOCK_STREAM, 0), other = socket(AF_INET, SOCK_STREAM, 0);
        set(one, SOL_SOCKET, names[i], 1);
        CHECK(bind(one, AT(name)) == 0);
        FAILS(bind(one, AT(name)), EINVAL);
        FAILS(bind(other, AT(name)), EADDRINUSE);
        set(other, SOL_SOCKET, names[i], 1);
        CHECK(bind(other, AT(name)) == 0 && listen(one, 1) == 0);
        if (i == 0) FAILS(listen(other, 1), EADDRINUSE); else CHECK(listen(other, 1) == 0);
        close(one), close(other);
    }
}

/* It is still the same socket after it has been passed on, and its first descriptor closed. */
static void passing(void) {
    int ends[2], channel[2];
    struct sockaddr_in name = connected(ends);
    union { struct cmsghdr head; char room[CMSG_SPACE(4)]; } control = {{CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {NULL, 0, &(struct iovec){buffer, 1}, 1, &control, sizeof control};
    memcpy(CMSG_DATA(&control.head), &ends[1], 4);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0 && sendmsg(channel[0], &message, 0) == 1);
    CHECK(close(ends[1]) == 0 && recvmsg(channel[1], &message, 0) == 1);
    memcpy(&ends[1], CMSG_DATA(&control.head), 4);
    CHECK(name_of(ends[1]).sin_port == name.sin_port);
    CHECK(write(ends[1], "x", 1) == 1 && read(ends[0], buffer, 9) == 1);
}

static void datagrams(void) {
    struct sockaddr_in name, from[2];
    int server = bound(SOCK_DGRAM, &name), one = socket(AF_INET, SOCK_DGRAM, 0), count;
    int other = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(option(one, SOL_SOCKET, SO_TYPE) == SOCK_DGRAM && events(one, POLLIN | POLLOUT, 0) == POLLOUT);
    set(server, IPPROTO_IP, IP_PKTINFO, 1);
    FAILS(send(one, "x", 1, 0), EDESTADDRREQ);
    FAILS(sendto(one, buffer, 65508, 0, AT(name)), EMSGSIZE);
    FAILS(listen(one, 1), EOPNOTSUPP);
    FAILS(recv(server, buffer, 1, MSG_DONTWAIT), EAGAIN);
    CHECK(sendto(one, "first", 5, 0, AT(name)) == 5 && connect(other, AT(name)) == 0);
    CHECK(write(other, "second", 6) == 6 && sendto(one, "", 0, 0, AT(name)) == 0);
    CHECK(send(other, buffer, 65507, 0) == 65507);
    CHECK(recv(server, buffer, 2, MSG_PEEK | MSG_TRUNC) == 5);
    CHECK(ioctl(server, FIONREAD, &count) == 0 && count == 5 && read(server, buffer, 2) == 2);

    char control[64];
    struct iovec room = {buffer, 3};
    struct mmsghdr messages[] = {
        {{&from[0], sizeof *from, &room, 1, control, sizeof control}}, {{&from[1], sizeof *from, &room, 1}}};
    CHECK(recvmmsg(server, messages, 2, 0, NULL) == 2 && !memcmp(buffer, "sec", 3));
    CHECK(messages[0].msg_len == 3 && messages[0].msg_hdr.msg_flags == MSG_TRUNC && !messages[1].msg_len);
    CHECK(from[0].sin_port == name_of(other).sin_port && from[1].sin_port == name_of(one).sin_port);
    struct in_pktinfo *info = (void *)CMSG_DATA(CMSG_FIRSTHDR(&messages[0].msg_hdr));
    CHECK(info->ipi_ifindex == 1 && info->ipi_addr.s_addr == name.sin_addr.s_addr);
    CHECK(recv(server, buffer, sizeof buffer, 0) == 65507);
    messages[0].msg_hdr.msg_controllen = 0;
    CHECK(sendmmsg(server, messages, 2, 0) == 2 && read(one, buffer, 9) == 3 && read(other, buffer, 9) == 3);

    /* A connected socket hears only its peer, and learns when that has gone. */
    CHECK(sendto(one, "x", 1, 0, AT(from[0])) == 1 && events(other, POLLIN, 20) == 0);
    CHECK(close(server) == 0 && send(other, "x", 1, 0) == 1 && events(other, POLLIN, 5000));
    FAILS(recv(other, buffer, 1, 0), ECONNREFUSED);
    CHECK(events(other, POLLIN, 0) == 0);
}

static void second_try(void) {
    struct sockaddr_in name;
    int listener = bound(SOCK_STREAM, &name), fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    int copy = dup(fd), epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN, {.u64 = 0xABCDEF012345}};
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, copy, &event) == 0);
    CHECK(connect(fd, AT(name)) == -1 && events(fd, POLLOUT, 5000) && listen(listener, 1) == 0);
    while (connect(fd, AT(name)) && errno != EISCONN) usleep(1000);
    CHECK(epoll_wait(epoll, &event, 1, 0) == 0 && write(accept(listener, NULL, NULL), "x", 1) == 1);
    event.data.u64 = 0;
    CHECK(epoll_wait(epoll, &event, 1, 5000) == 1 && event.data.u64 == 0xABCDEF012345);
    CHECK(event.events == EPOLLIN && read(copy, buffer, 9) == 1);
    CHECK(connect(fd, &(struct sockaddr){AF_UNSPEC}, sizeof name) == 0);
    FAILS(connect(fd, AT(name)), EINPROGRESS);
    CHECK(accept(listener, NULL, NULL) >= 0);
}

static void small_buffers(void) {
    for (int size = 1; size <= 16384; size *= 128) {
        struct sockaddr_in name;
        int listener = bound(SOCK_STREAM, &name), fd = socket(AF_INET, SOCK_STREAM, 0), sent = 0, len;
        set(listener, SOL_SOCKET, SO_RCVBUF, size), set(fd, SOL_SOCKET, SO_SNDBUF, size);
        CHECK(listen(listener, 1) == 0 && connect(fd, AT(name)) == 0);
        int peer = accept(listener, NULL, NULL);
        for (int round = 0; round < 3; round++) {
            CHECK(events(fd, POLLOUT, 5000));
            do sent += (len = send(fd, buffer, 1000, MSG_DONTWAIT)) > 0 ? len : 0;
            while (len > 0 || events(fd, POLLOUT, 20));
            CHECK(sent >= 1000 && sent < 10 * size + 30000);
            for (; sent > 0; sent -= len) CHECK((len = read(peer, buffer, sizeof buffer)) > 0);
        }
    }
}

/* What poll, select and epoll find at once, which must agree. */
static int found(int fd, int wanted) {
    int polled = events(fd, wanted, 0), epoll = epoll_create1(0);
    struct epoll_event event = {wanted};
    fd_set reads = {0}, writes = {0};
    if (wanted & POLLIN) FD_SET(fd, &reads);
    if (wanted & POLLOUT) FD_SET(fd, &writes);
    int count = select(fd + 1, &reads, &writes, NULL, &(struct timeval){0, 1000});
    CHECK(count == FD_ISSET(fd, &reads) + FD_ISSET(fd, &writes));
    CHECK(FD_ISSET(fd, &reads) == (wanted & POLLIN && polled & (POLLIN | POLLERR | POLLHUP)));
    CHECK(FD_ISSET(fd, &writes) == (wanted & POLLOUT && polled & (POLLOUT | POLLERR)));
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0 && epoll_wait(epoll, &event, 1, 1) == !!polled);
    CHECK((!polled || event.events == polled) && close(epoll) == 0);
    return polled;
}

static void *write_late(void *fd) { return usleep(20000), (void *)write((long)fd, "cd", 2); }

static void polls(void) {
    struct sockaddr_in name;
    int fd = socket(AF_INET, SOCK_STREAM, 0), epoll = epoll_create1(0), ends[2];
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLET};
    CHECK(found(fd, POLLIN | POLLOUT) == (POLLOUT | POLLHUP) && events(fd, POLLIN, -1) == POLLHUP);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0 && epoll_wait(epoll, &event, 1, -1) == 1);
    CHECK(event.events == (EPOLLOUT | EPOLLHUP) && epoll_wait(epoll, &event, 1, 1) == 0 && close(fd) == 0);

    close(bound(SOCK_DGRAM, &name));
    CHECK(connect(fd = socket(AF_INET, SOCK_DGRAM, 0), AT(name)) == 0 && send(fd, "x", 1, 0) == 1);
    CHECK(events(fd, POLLIN, 5000) == POLLERR && found(fd, POLLIN) == POLLERR);
    CHECK(option(fd, SOL_SOCKET, SO_ERROR) == ECONNREFUSED && found(fd, POLLIN | POLLOUT) == POLLOUT);

    connected(ends);
    CHECK(write(ends[0], buffer, 50000) == 50000 && recv(ends[1], buffer, 49999, MSG_WAITALL) == 49999);
    CHECK(close(ends[1]) == 0 && events(ends[0], 0, 5000) && found(ends[0], POLLIN) == (POLLIN | POLLERR | POLLHUP));
    FAILS(read(ends[0], buffer, 1), ECONNRESET);
    CHECK(found(ends[0], POLLIN) == (POLLIN | POLLHUP));

    connected(ends);
    CHECK(write(ends[0], "x", 1) == 1 && events(ends[1], POLLIN, 5000) && close(ends[1]) == 0 && events(ends[0], 0, 5000));
    FAILS(send(ends[0], "x", 1, 0), ECONNRESET);
    CHECK(found(ends[0], POLLIN) == (POLLIN | POLLHUP));

    set(fd = socket(AF_INET, SOCK_DGRAM, 0), IPPROTO_IP, IP_RECVERR, 1);
    CHECK(sendto(fd, "x", 1, 0, AT(name)) == 1 && events(fd, POLLIN, 5000) == POLLERR);
    FAILS(recv(fd, buffer, 1, 0), ECONNREFUSED);

    pthread_t writer;
    connected(ends), set(ends[1], SOL_SOCKET, SO_RCVLOWAT, 4);
    CHECK(write(ends[0], "ab", 2) == 2 && found(ends[1], POLLIN) == 0);
    CHECK(pthread_create(&writer, NULL, write_late, (void *)(long)ends[0]) == 0 && events(ends[1], POLLIN, 5000));
    CHECK(found(ends[1], POLLIN) == POLLIN && recv(ends[1], buffer, 1, MSG_DONTWAIT) == 1 && !found(ends[1], POLLIN));
    CHECK(close(ends[0]) == 0 && events(ends[1], POLLIN, 5000) == POLLIN);
}

int main(int argc, char **argv) {
    is_exact = argc == 1;
    unconnected(), refusal(), listening(), stopping(), closing(), resets();
    bulk(), sharing(), passing(), datagrams(), second_try(), small_buffers();
    if (is_exact) polls();
    puts("done");
}
