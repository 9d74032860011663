// Runs on host1 of two, whose management network is 10.0.9.0/24.
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

static int is(struct sockaddr *address, const char *text) {
    return address && address->sa_family == AF_INET &&
           ((struct sockaddr_in *)address)->sin_addr.s_addr == inet_addr(text);
}

int main(void) {
    struct ifaddrs *it;
    assert(!getifaddrs(&it));
    while (it && !is(it->ifa_addr, "10.0.9.1")) it = it->ifa_next;
    assert(it && !strcmp(it->ifa_name, "mgmt0") && is(it->ifa_netmask, "255.255.255.0"));
    assert((it->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING);
    struct ifreq request = {.ifr_name = "mgmt0"};
    assert(!ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFHWADDR, &request));
    assert(request.ifr_hwaddr.sa_family == ARPHRD_ETHER);

    struct addrinfo *peer;
    char name[64];
    assert(!getaddrinfo("host2-mgmt", "7", NULL, &peer) && is(peer->ai_addr, "10.0.9.2"));
    assert(!getnameinfo(peer->ai_addr, peer->ai_addrlen, name, sizeof name, NULL, 0, NI_NAMEREQD));
    assert(!strcmp(name, "host2-mgmt"));

    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id;
    struct rdma_cm_event *event;
    assert(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    assert(rdma_bind_addr(id, it->ifa_addr) == -1 && errno == ENODEV);
    assert(!rdma_resolve_addr(id, NULL, peer->ai_addr, 2000));
    assert(!rdma_get_cm_event(channel, &event));
    assert(event->event == RDMA_CM_EVENT_ADDR_ERROR && event->status == -ENODEV);
    rdma_ack_cm_event(event);
    rdma_destroy_id(id);
    rdma_destroy_event_channel(channel);
    puts("done");
}
