/* The same for programs that connect through librdmacm. */
#ifndef GALLERY_CM_H
#define GALLERY_CM_H

#include <rdma/rdma_cma.h>

#include "gallery.h"

struct session {
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    struct end end;
};

static struct rdma_conn_param patient = { .retry_count = 7, .rnr_retry_count = 7 };

/* Waits for an event of this type, and gives its id. */
static inline struct rdma_cm_id *expect(struct session *session, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;
    MUST(rdma_get_cm_event(session->events, &event) == 0);
    if (event->event != type)
        FAIL("%s came in place of %s", rdma_event_str(event->event), rdma_event_str(type));
    struct rdma_cm_id *id = event->id;
    MUST(rdma_ack_cm_event(event) == 0);
    return id;
}

static inline void create_queue_pair(struct session *session)
{
    session->end.context = session->id->verbs;
    struct ibv_qp_init_attr init = furnish(&session->end, IBV_QPT_RC);
    MUST(rdma_create_qp(session->id, session->end.pd, &init) == 0);
    session->end.qp = session->id->qp;
}

/* Listens for one request, and gives it a queue pair. The caller accepts it. */
static inline struct session await_request(void)
{
    struct session session = { .events = rdma_create_event_channel() };
    struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(7471) };
    struct rdma_cm_id *listener;
    MUST(session.events && rdma_create_id(session.events, &listener, NULL, RDMA_PS_TCP) == 0);
    MUST(rdma_bind_addr(listener, (struct sockaddr *)&any) == 0 && rdma_listen(listener, 1) == 0);
    barrier();
    session.id = expect(&session, RDMA_CM_EVENT_CONNECT_REQUEST);
    MUST(rdma_destroy_id(listener) == 0);
    create_queue_pair(&session);
    return session;
}

static inline struct session dial_on(struct rdma_event_channel *events, const char *server)
{
    struct session session = { .events = events };
    struct addrinfo *at, hints = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM };
    MUST(session.events && rdma_create_id(session.events, &session.id, NULL, RDMA_PS_TCP) == 0);
    MUST(getaddrinfo(server, "7471", &hints, &at) == 0);
    barrier();
    MUST(rdma_resolve_addr(session.id, NULL, at->ai_addr, 2000) == 0);
    freeaddrinfo(at);
    expect(&session, RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(session.id, 2000) == 0);
    expect(&session, RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_queue_pair(&session);
    MUST(rdma_connect(session.id, &patient) == 0);
    expect(&session, RDMA_CM_EVENT_ESTABLISHED);
    return session;
}

static inline struct session dial(const char *server)
{
    return dial_on(rdma_create_event_channel(), server);
}

static inline void close_session(struct session *session)
{
    rdma_destroy_qp(session->id);
    unfurnish(&session->end);
    MUST(rdma_destroy_id(session->id) == 0);
    rdma_destroy_event_channel(session->events);
}

/* Waits until the other program is done too, and ends the connection. */
static inline void hang_up(struct session *session)
{
    barrier();
    MUST(rdma_disconnect(session->id) == 0);
    expect(session, RDMA_CM_EVENT_DISCONNECTED);
    close_session(session);
}

#endif
