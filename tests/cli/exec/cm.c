/* A server on the first host and a client on the second, both on synchronous ids. */
#include <arpa/inet.h>
#include <assert.h>
#include <fcntl.h>
#include <netdb.h>
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>
#include <stdio.h>
#include <string.h>

#define FAILS(call, error) assert((call) == -1 && errno == (error))

static const struct ibv_qp_init_attr QUEUES = { .cap = { 2, 2, 1, 1, 8 }, .sq_sig_all = 1 };

static int is(const struct sockaddr *addr, const char *ip)
{
	return ((const struct sockaddr_in *)addr)->sin_addr.s_addr == inet_addr(ip);
}

static struct rdma_cm_id *endpoint(const char *node, const char *port, int flags, int space)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = space }, *info;
	struct ibv_qp_init_attr queues = QUEUES;
	struct rdma_cm_id *id;
	assert(!rdma_getaddrinfo(node, port, &hints, &info));
	assert(info->ai_qp_type == (space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC));
	assert(!rdma_create_ep(&id, info, NULL, flags && space == RDMA_PS_TCP ? NULL : &queues));
	rdma_freeaddrinfo(info);
	return id;
}

static void check_route(struct rdma_cm_id *id, const char *own, const char *peer)
{
	struct ibv_port_attr port;
	struct ibv_sa_path_rec *path = id->route.path_rec;
	union ibv_gid gid;
	assert(is(rdma_get_local_addr(id), own) && is(rdma_get_peer_addr(id), peer));
	assert(!ibv_query_port(id->verbs, id->port_num, &port));
	assert(!ibv_query_gid(id->verbs, id->port_num, port.link_layer == IBV_LINK_LAYER_ETHERNET, &gid));
	assert(id->route.num_paths == 1 && path->mtu == port.active_mtu && path->pkey == 0xffff);
	assert(!memcmp(&id->route.addr.addr.ibaddr.sgid, &gid, 16) && !memcmp(&path->sgid, &gid, 16));
	assert(ntohs(path->slid) == port.lid && path->dgid.raw[15] == inet_addr(peer) >> 24);
}

static void server(void)
{
	struct rdma_cm_id *id, *listener = endpoint("0.0.0.0", "7471", RAI_PASSIVE, RDMA_PS_TCP);
	struct rdma_cm_id *service = endpoint("0.0.0.0", "7471", RAI_PASSIVE, RDMA_PS_UDP);
	assert(!listener->verbs && !rdma_listen(listener, 0) && !rdma_listen(service, 0));

	assert(!rdma_get_request(listener, &id) && !rdma_reject(id, "no", 3));
	rdma_destroy_ep(id);

	assert(!rdma_get_request(listener, &id) && id->channel != listener->channel);
	struct rdma_conn_param *asked = &id->event->param.conn;
	assert(asked->private_data_len == 56 && !strcmp(asked->private_data, "hello"));
	assert(asked->responder_resources == 2 && asked->initiator_depth == 1);
	check_route(id, "127.1.0.1", "127.1.0.2");

	/* The queue pair takes the id's SRQ, and CQs and a PD that nobody asked for. */
	struct ibv_srq_init_attr shared = { .attr = { 4, 1 } };
	struct ibv_qp_init_attr queues = QUEUES;
	queues.qp_type = IBV_QPT_RC;
	assert(!rdma_create_srq(id, NULL, &shared) && !rdma_create_qp(id, NULL, &queues));
	assert(id->qp->srq == id->srq && id->qp->pd == id->pd && id->recv_cq->cq_context == id);
	FAILS(rdma_create_qp(id, NULL, &queues), EINVAL);

	char text[8];
	struct ibv_wc done;
	struct ibv_mr *mr = rdma_reg_msgs(id, text, sizeof text);
	assert(!rdma_post_recv(id, NULL, text, sizeof text, mr) && id->qp->state == IBV_QPS_INIT);
	assert(!rdma_accept(id, NULL) && id->qp->state == IBV_QPS_RTS);
	assert(rdma_get_recv_comp(id, &done) == 1 && !done.status && !strcmp(text, "ping"));
	FAILS(rdma_notify(id, IBV_EVENT_COMM_EST), EISCONN);
	assert(!rdma_disconnect(id) && id->qp->state == IBV_QPS_ERR && !rdma_dereg_mr(mr));
	rdma_destroy_ep(id);
	rdma_destroy_ep(listener);

	assert(!rdma_get_request(service, &id) && id->qp->state == IBV_QPS_RTS);
	assert(!rdma_accept(id, NULL));
	rdma_destroy_ep(id);
	rdma_destroy_ep(service);
}

static void refusals(void)
{
	struct rdma_cm_id *id = endpoint("host1", "7472", 0, RDMA_PS_TCP);
	FAILS(rdma_connect(id, NULL), ECONNREFUSED);
	assert(id->event->status == 8);
	rdma_destroy_ep(id);

	id = endpoint("host1", "7471", 0, RDMA_PS_TCP);
	FAILS(rdma_connect(id, NULL), ECONNREFUSED);
	assert(id->event->status == 28 && !strcmp(id->event->param.conn.private_data, "no"));
	assert(!strcmp(rdma_event_str(id->event->event), "RDMA_CM_EVENT_REJECTED"));
	rdma_destroy_ep(id);
}

static void connection(void)
{
	struct rdma_cm_id *id = endpoint("host1", "7471", 0, RDMA_PS_TCP);
	int count;
	struct ibv_context **devices = rdma_get_devices(&count);
	assert(count == 1 && devices[0] == id->verbs && !devices[1]);
	rdma_free_devices(devices);
	check_route(id, "127.1.0.2", "127.1.0.1");
	assert(ntohs(rdma_get_dst_port(id)) == 7471 && ntohs(rdma_get_src_port(id)) >= 32768);

	uint8_t timeout = 9;
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &count, 4), EINVAL);
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, 99, &timeout, 1), ENOSYS);
	assert(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	struct rdma_conn_param param = { "hello", 6, .responder_resources = 1, .initiator_depth = 2 };
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr queues;
	assert(!rdma_connect(id, &param) && id->qp->state == IBV_QPS_RTS);
	assert(!ibv_query_qp(id->qp, &attr, IBV_QP_TIMEOUT, &queues) && attr.timeout == 9);

	/* From here on, the id has events like any other. */
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct pollfd ready = { channel->fd, POLLIN };
	FAILS(rdma_migrate_id(id, NULL), EINVAL);
	assert(!rdma_migrate_id(id, channel) && !id->event && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	FAILS(rdma_get_cm_event(channel, &event), EAGAIN);
	assert(!rdma_post_send(id, NULL, "ping", 5, NULL, IBV_SEND_INLINE));
	assert(rpoll(&ready, 1, -1) == 1 && !rdma_get_cm_event(channel, &event));
	assert(event->id == id && event->event == RDMA_CM_EVENT_DISCONNECTED);
	assert(!rdma_ack_cm_event(event) && rpoll(&ready, 1, 0) == 0 && !rdma_disconnect(id));
	rdma_destroy_ep(id);
	rdma_destroy_event_channel(channel);
}

static void datagrams(void)
{
	struct rdma_cm_id *id = endpoint("host1", "7471", 0, RDMA_PS_UDP);
	assert(!rdma_connect(id, NULL) && id->event->param.ud.qkey == RDMA_UDP_QKEY);
	rdma_destroy_ep(id);

	struct sockaddr_in group = { AF_INET, 0, { inet_addr("239.1.2.3") } };
	struct sockaddr *addr = (struct sockaddr *)&group;
	id = endpoint("127.1.0.2", "0", RAI_PASSIVE, RDMA_PS_UDP);
	assert(!rdma_join_multicast(id, addr, &group));
	assert(id->event->param.ud.private_data == &group && id->event->param.ud.qp_num == 0xffffff);
	assert(!rdma_leave_multicast(id, addr));
	FAILS(rdma_leave_multicast(id, addr), EADDRNOTAVAIL);
	rdma_destroy_ep(id);
}

static void addresses(void)
{
	struct rdma_addrinfo hints = { RAI_NUMERICHOST | RAI_FAMILY, AF_IB, 0, RDMA_PS_IB }, *info;
	FAILS(rdma_getaddrinfo(NULL, NULL, NULL, &info), EINVAL);
	assert(rdma_getaddrinfo("host1", "1", &hints, &info) == EAI_NONAME);
	assert(!rdma_getaddrinfo("fe80::1", "1", &hints, &info));
	assert(info->ai_family == AF_IB && info->ai_dst_len == 48 && !info->ai_src_addr);
	rdma_freeaddrinfo(info);

	/* libfabric goes on to the ports' own addresses only if localhost has no device. */
	struct rdma_cm_id *id = endpoint("localhost", "0", RAI_PASSIVE, RDMA_PS_TCP);
	assert(!id->verbs && is(rdma_get_local_addr(id), "127.0.0.1"));
	rdma_destroy_ep(id);

	FAILS(rsocket(AF_INET, SOCK_DGRAM, 0), EOPNOTSUPP);
	FAILS(rsocket(AF_INET, SOCK_DGRAM, 0), EOPNOTSUPP);
}

int main(int count, char **args)
{
	if (!strcmp(args[1], "server")) {
		server();
	} else {
		refusals();
		connection();
		datagrams();
		addresses();
	}
	puts("done");
}
