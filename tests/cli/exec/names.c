/* Runs on the second host, and takes the name of its port's interface. */
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <unistd.h>

static int is(const void *addr, const char *ip)
{
	return ((const struct sockaddr_in *)addr)->sin_addr.s_addr == inet_addr(ip);
}

static void names(void)
{
	char text[1024], port[8];
	struct utsname system;
	assert(!gethostname(text, sizeof text) && !strcmp(text, "host2"));
	assert(gethostname(text, 5) == -1 && errno == ENAMETOOLONG);
	assert(!uname(&system) && !strcmp(system.nodename, "host2"));

	struct addrinfo hints = { .ai_flags = AI_CANONNAME | AI_ADDRCONFIG }, *found;
	assert(!getaddrinfo("host1", "7", &hints, &found));
	assert(is(found->ai_addr, "127.1.0.1") && !strcmp(found->ai_canonname, "host1"));
	assert(!getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, port, sizeof port,
			    NI_NAMEREQD | NI_NUMERICSERV));
	assert(!strcmp(text, "host1") && !strcmp(port, "7"));
	assert(getnameinfo(found->ai_addr, found->ai_addrlen, text, 5, NULL, 0, 0) == EAI_OVERFLOW);
	freeaddrinfo(found);
	hints.ai_flags = AI_NUMERICHOST;
	assert(getaddrinfo("host1", "7", &hints, &found) == EAI_NONAME);

	struct hostent entry, *host = gethostbyname("host1");
	in_addr_t ip = inet_addr("127.1.0.1");
	int error;
	assert(!memcmp(host->h_addr_list[0], &ip, 4) && !host->h_addr_list[1] && !host->h_aliases[0]);
	assert(gethostbyaddr_r(&ip, 4, AF_INET, &entry, text, 8, &host, &error) == ERANGE && !host);
	assert(!gethostbyaddr_r(&ip, 4, AF_INET, &entry, text + 1, 1000, &host, &error));
	assert(host == &entry && !strcmp(host->h_name, "host1"));
}

static struct ifaddrs *next_ipv4(struct ifaddrs *entry)
{
	while (entry && entry->ifa_addr->sa_family != AF_INET)
		entry = entry->ifa_next;
	return entry;
}

static void interfaces(const char *name)
{
	struct ifaddrs *all;
	assert(!getifaddrs(&all));
	struct ifaddrs *own = next_ipv4(all), *port = next_ipv4(own->ifa_next);
	assert(own->ifa_flags & IFF_LOOPBACK && is(own->ifa_addr, "127.0.0.1"));
	assert(!strcmp(port->ifa_name, name) && !next_ipv4(port->ifa_next));
	assert((port->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP);
	assert(is(port->ifa_addr, "127.1.0.2") && is(port->ifa_netmask, "255.255.0.0"));
	freeifaddrs(all);

	char text[IF_NAMESIZE];
	assert(!strcmp(if_indextoname(if_nametoindex(name), text), name));
	assert(!if_nametoindex("eth9") && !if_indextoname(9, text));
	struct if_nameindex *list = if_nameindex();
	assert(!strcmp(list[1].if_name, name) && !list[2].if_name);
	if_freenameindex(list);

	struct ifreq request = {0};
	strcpy(request.ifr_name, name);
	assert(!ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFADDR, &request));
	assert(is(&request.ifr_addr, "127.1.0.2"));

	struct ifreq room[3];
	struct ifconf listed = { sizeof room, { .ifcu_req = room } };
	assert(!ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFCONF, &listed));
	assert(listed.ifc_len == 2 * sizeof *room && !strcmp(room[1].ifr_name, name));
	assert(is(&room[0].ifr_addr, "127.0.0.1") && is(&room[1].ifr_addr, "127.1.0.2"));
}

int main(int count, char **args)
{
	names();
	interfaces(args[1]);
	puts("done");
}
