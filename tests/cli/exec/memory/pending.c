/* What a program does to buffers and ids that are still, or no longer, in use. */

#include <rdma/rdma_cma.h>

static void receive(struct ibv_mr *mr, void *at, uint32_t length)
{
    struct ibv_sge sge = { (uintptr_t)at, length, mr->lkey };
    struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };
    CHECK(!ibv_post_recv(far, &wr, &bad));
}

static void send_plain(uint32_t length)
{
    post(IBV_WR_SEND, plain_mr, plain, plain_mr, NULL, length);
    CHECK(!next_completion().status && !next_completion().status);
}

static void fenced(void)
{
    set_up();
    char *page = fresh(1);
    struct ibv_mr *mr = registered(page, PAGE, OPEN);
    post(IBV_WR_RDMA_READ, mr, page, plain_mr, strcpy(plain, "passed on"), 16);
    struct ibv_sge sge = { (uintptr_t)page, 16, mr->lkey };
    struct ibv_send_wr *bad, wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_FENCE,
        .wr.rdma = { (uintptr_t)plain + 64, plain_mr->rkey },
    };
    CHECK(!ibv_post_send(near, &wr, &bad) && !next_completion().status && !next_completion().status);
    CHECK(!strcmp(plain + 64, "passed on"));
}

static void write_under_a_message(int at, uint32_t length)
{
    set_up();
    char *page = fresh(1);
    receive(registered(page, PAGE, OPEN), page, PAGE);
    page[at] = 1;
    send_plain(length);
}

static void beyond_the_message(void) { write_under_a_message(PAGE - 10, PAGE - 90); }
static void early_in_a_long_message(void) { write_under_a_message(2000, PAGE - 90); }
static void at_the_end_of_a_full_message(void) { write_under_a_message(PAGE - 10, PAGE); }

static void shrunk(void)
{
    set_up();
    char *block = malloc(PAGE);
    receive(registered(block, PAGE, OPEN), block + PAGE / 2, 8);
    CHECK(realloc(block, 100));
    send_plain(8);
}

static struct rdma_cm_id *destroyed_id(void)
{
    struct rdma_cm_id *id;
    struct sockaddr_in host = { AF_INET, 0, { htonl(0x7F010001) } };
    struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
    CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) && !rdma_bind_addr(id, (void *)&host));
    CHECK(!rdma_create_qp(id, NULL, &init));
    rdma_destroy_qp(id);
    CHECK(!rdma_destroy_id(id));
    return id;
}

static void disconnect_late(void) { CHECK(rdma_disconnect(destroyed_id())); }
static void destroy_qp_late(void) { rdma_destroy_qp(destroyed_id()); }

int main(int argc, char **argv)
{
    RUN(fenced); RUN(beyond_the_message); RUN(early_in_a_long_message); RUN(at_the_end_of_a_full_message);
    RUN(shrunk); RUN(disconnect_late); RUN(destroy_qp_late);
    return 2;
}
