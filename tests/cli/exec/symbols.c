/* The calls of rdma-core 65 that older headers lack. Each is looked up by its name and version. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>

static void *find(const char *name, const char *version)
{
	void *function = dlvsym(RTLD_DEFAULT, name, version);
	assert(function);
	return function;
}

#define IMPORT(version, result, name, ...) result (*name)(__VA_ARGS__) = find(#name, version)
#define FAILS(call, result, error) (errno = 0, assert((call) == (result) && errno == (error)))

enum { IOVA = 1, ADDR = 2, FD = 4, FD_OFFSET = 8, BUF = 32 };
enum { ADDRINFO_RESOLVED = 16, USER = 18, SIZE = 8192, THERE = 0x5000 };

struct registration {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah, *buf;
};

/* Writes `from` to the address THERE of `to`, through a queue pair that is connected to itself. */
static void write_across(struct ibv_mr *from, struct ibv_mr *to)
{
	struct ibv_context *context = from->context;
	struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_UC, .send_cq = cq, .recv_cq = cq, .sq_sig_all = 1, .cap = { 1, 1, 1, 1 },
	};
	struct ibv_qp *qp = ibv_create_qp(from->pd, &init);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
		.ah_attr = { .port_num = 1, .dlid = 1, .is_global = 1 },
	};
	assert(!ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid));
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN));
	attr.qp_state = IBV_QPS_RTS;
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));

	struct ibv_sge sge = { (uintptr_t)from->addr, from->length, from->lkey };
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1, .wr.rdma = { THERE, to->rkey },
	};
	struct ibv_wc wc;
	assert(!ibv_post_send(qp, &wr, &bad));
	while (!ibv_poll_cq(cq, 1, &wc)) {}
	assert(wc.status == IBV_WC_SUCCESS);
	nanosleep(&(struct timespec){ .tv_sec = 1 }, NULL);
	assert(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
}

static void buffers(struct ibv_context *context)
{
	IMPORT("IBVERBS_1.17", char *, ibv_alloc_buf, struct ibv_pd *, size_t, void **);
	IMPORT("IBVERBS_1.17", void, ibv_free_buf, void *);
	IMPORT("IBVERBS_1.17", struct ibv_mr *, ibv_reg_buf_mr, struct ibv_pd *, void *, void *, size_t, int);
	IMPORT("IBVERBS_1.15", struct ibv_mr *, ibv_reg_mr_ex, struct ibv_pd *, struct registration *);
	IMPORT("IBVERBS_1.18", int, ibv_export_buf_dmabuf_fd, void *);

	struct ibv_pd *pd = ibv_alloc_pd(context), *other = ibv_alloc_pd(context);
	void *buf;
	FAILS(ibv_alloc_buf(pd, SIZE_MAX / 2, &buf), NULL, ENOMEM);
	char *start = ibv_alloc_buf(pd, SIZE, &buf);
	assert(start && (uintptr_t)start % 4096 == 0);
	FAILS(ibv_reg_buf_mr(other, buf, start, SIZE, 0), NULL, EINVAL);
	FAILS(ibv_reg_buf_mr(pd, buf, start + 1, SIZE, 0), NULL, EINVAL);
	FAILS(ibv_reg_buf_mr(pd, buf, start - 1, 2, 0), NULL, EINVAL);
	FAILS(ibv_export_buf_dmabuf_fd(buf), -1, ENODATA);

	struct registration attr = {
		.length = 4096, .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
		.comp_mask = BUF | ADDR | IOVA, .iova = THERE, .addr = start + 4096, .buf = buf,
	};
	struct ibv_mr *to = ibv_reg_mr_ex(pd, &attr);
	struct ibv_mr *from = ibv_reg_buf_mr(pd, buf, strcpy(start + 8, "payload"), 8, 0);
	assert(to && from && to->addr == start + 4096);
	write_across(from, to);
	assert(!strcmp(start + 4096, "payload"));

	attr.comp_mask = BUF;
	FAILS(ibv_reg_mr_ex(pd, &attr), NULL, EINVAL);
	attr.comp_mask = FD | FD_OFFSET | IOVA;
	attr.fd = -1;
	FAILS(ibv_reg_mr_ex(pd, &attr), NULL, EBADF);
	assert(!ibv_dereg_mr(to) && !ibv_dereg_mr(from));
	ibv_free_buf(buf);
	assert(!ibv_dealloc_pd(pd) && !ibv_dealloc_pd(other));
}

static void queries(struct ibv_context *context)
{
	IMPORT("IBVERBS_1.16", int, ibv_query_port_speed, struct ibv_context *, uint32_t, uint64_t *);
	IMPORT("IBVERBS_1.18", int, _ibv_query_comp_cntr_caps, struct ibv_context *, void *, size_t);

	uint64_t value;
	assert(!ibv_query_port_speed(context, 1, &value) && value == 250);
	assert(ibv_query_port_speed(context, 257, &value) == EINVAL);
	assert(_ibv_query_comp_cntr_caps(context, &value, sizeof value) == EOPNOTSUPP && value == 0);
	find("ibv_query_gid_type", "IBVERBS_PRIVATE_34");
	find("verbs_allow_disassociate_destroy", "IBVERBS_PRIVATE_59");
}

static void events(void)
{
	IMPORT("RDMACM_1.4", int, rdma_write_cm_event, struct rdma_cm_id *, int, int, uint64_t);
	IMPORT("RDMACM_1.4", int, rdma_resolve_addrinfo, struct rdma_cm_id *, char *, char *, void *);
	IMPORT("RDMACM_1.4", int, rdma_query_addrinfo, struct rdma_cm_id *, struct rdma_addrinfo **);
	IMPORT("RDMACM_1.5", int, repoll_create, int);
	IMPORT("RDMACM_1.5", int, repoll_ctl, int, int, int, struct epoll_event *);
	IMPORT("RDMACM_1.5", int, repoll_wait, int, struct epoll_event *, int, int);

	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id, *synchronous;
	struct rdma_cm_event *event;
	assert(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	struct epoll_event ready = { .events = EPOLLIN };
	int set = repoll_create(0);
	assert(!repoll_ctl(set, EPOLL_CTL_ADD, channel->fd, &ready) && !repoll_wait(set, &ready, 1, 5));

	uint64_t arg = 0x1122334455667788;
	FAILS(rdma_write_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0), -1, EINVAL);
	assert(!rdma_write_cm_event(id, USER, -3, arg) && repoll_wait(set, &ready, 1, -1) == 1);
	assert(!rdma_get_cm_event(channel, &event) && (int)event->event == USER);
	assert(event->id == id && event->status == -3 && !memcmp(&event->param, &arg, sizeof arg));
	assert(!rdma_ack_cm_event(event));

	struct rdma_addrinfo *info;
	FAILS(rdma_query_addrinfo(id, &info), -1, ENOENT);
	assert(!rdma_resolve_addrinfo(id, "host2", "7", NULL));
	FAILS(rdma_resolve_addrinfo(id, "host2", "7", NULL), -1, EBUSY);
	assert(!rdma_get_cm_event(channel, &event) && (int)event->event == ADDRINFO_RESOLVED);
	assert(!strcmp(rdma_event_str(event->event), "RDMA_CM_EVENT_ADDRINFO_RESOLVED"));
	assert(!rdma_ack_cm_event(event) && !rdma_query_addrinfo(id, &info));
	struct sockaddr_in *found = (void *)info->ai_dst_addr;
	assert(found->sin_addr.s_addr == inet_addr("127.1.0.2") && ntohs(found->sin_port) == 7);
	rdma_freeaddrinfo(info);

	assert(!rdma_create_id(NULL, &synchronous, NULL, RDMA_PS_TCP));
	assert(!rdma_resolve_addrinfo(synchronous, "host2", "7", NULL));
	assert((int)synchronous->event->event == ADDRINFO_RESOLVED);
	assert(!rdma_destroy_id(synchronous) && !rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

int main(void)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	buffers(context);
	queries(context);
	events();
	return ibv_close_device(context);
}
