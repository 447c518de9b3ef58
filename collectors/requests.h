/* I/O that outlives the call that starts it: io_uring and libaio. */
#pragma once
#include "rows.h"

#define LARGEST_BATCH 1024
#define VECTORS 64

struct request_key {
    u64 process, address; /* io_uring's addresses are the kernel's, so its process is 0 */
};

struct request {
    struct event event;
    u64 check;
    u32 moves_bytes, is_direct;
};

MAP(requests, HASH, struct request_key, struct request, 1, 0);

INLINE void begin_request(struct request_key *key, struct request *request) {
    request->event.start = now();
    if (map_update(&requests, key, request, 0)) ADD(shared.lost, 1);
    else ADD(IN_FLIGHT.requests, 1);
}

INLINE void drop_request(struct request_key *key) {
    ADD(IN_FLIGHT.requests, -1);
    map_delete(&requests, key);
}

/* Whether a buffered request reached the device is not known: other threads do that reading. */
INLINE void end_request(struct request_key *key, struct request *request, s64 result, u64 end) {
    struct event event = request->event;
    event.nanoseconds = end - event.start;
    set_result(&event, request->moves_bytes, result);
    s64 device_bytes = request->is_direct && event.key.call & 3 ? event.bytes : DEVICE_UNKNOWN;
    drop_request(key);
    charge(&event, device_bytes, SHARED_ROW);
}

/* The kernel reuses its requests, for other rings too, and does not report every completion. */
INLINE u64 identity_of(struct io_kiocb *req) {
    return mix(mix(READ(req->opcode), (u64)READ(req->ctx)), READ(req->cqe.user_data));
}

INLINE int begin_io_uring(struct io_kiocb *req) {
    struct thread *thread = followed(current_task());
    if (!thread) return 0;
    struct request_key key = {0, (u64)req};
    struct request *stale = map_lookup(&requests, &key);
    if (stale) ADD(shared.lost, 1), drop_request(&key); /* IOSQE_CQE_SKIP_SUCCESS, or a full completion queue */
    u64 opcode = READ(req->opcode);
    OPAQUE(opcode);
    if (opcode >= OPCODES) return 0;
    const volatile struct call *call = &config.io_uring[opcode];
    if (!call->action) return 0;
    struct request request = {event_of(thread, call->code, NO_FILE), identity_of(req), call->moves_bytes};
    struct io_rw *rw = (void *)READ(key.address);
    if (call->moves_bytes) request.event.offset = READ(rw->kiocb.ki_pos);
    if (call->size >= 0) request.event.requested = READ(rw->len);
    begin_request(&key, &request);
    return 0;
}

SEC("tp_btf/io_uring_submit_req")
int on_io_uring_submit(u64 *context) { return begin_io_uring((void *)context[0]); }

SEC("tp_btf/io_uring_submit_sqe") /* its name from Linux 6.0 to 6.3 */
int on_io_uring_submit_sqe(u64 *context) { return begin_io_uring((void *)context[0]); }

SEC("tp_btf/io_uring_complete")
int on_io_uring_complete(u64 *context) {
    struct request_key key = {0, context[1]};
    struct request *request = shared.stopped ? 0 : map_lookup(&requests, &key);
    struct io_kiocb *req = (void *)key.address;
    if (!request || request->check != identity_of(req)) return 0;
    struct file *file = READ(req->file); /* set only when the request runs; right for registered files too */
    request->event.key.file = name_file(file, COMPLETION);
    request->is_direct = is_direct(file);
    end_request(&key, request, READ(req->cqe.res), now());
    return 0;
}

/* From linux/aio_abi.h, little-endian. */
struct user_iocb {
    u64 data, key_and_flags;
    u16 opcode, priority;
    u32 fd;
    u64 buffer, length, offset;
};

struct user_io_event {
    u64 data, iocb;
    s64 result, other_result;
};

SEPARATE u64 bytes_in_vectors(u64 address, u64 count) {
    u64 total = 0;
    COUNT_UP(i, count, VECTORS) {
        u64 length = 0;
        read_user(&length, sizeof length, (void *)(address + 16 * i + 8));
        total += length;
    }
    return total;
}

INLINE struct request_key aio_key(u64 address_of_pointer) {
    struct request_key key = {current_task()->tgid};
    read_user(&key.address, sizeof key.address, (void *)address_of_pointer);
    return key;
}

/* An iocb is submitted again with no io_getevents between: the program read the result from the ring itself. */
SEPARATE int settle_unreaped_aio(u64 address_of_pointer) {
    struct request_key key = aio_key(address_of_pointer);
    struct request *request = map_lookup(&requests, &key);
    if (!request) return 0;
    ADD(shared.aio_unreaped, 1);
    end_request(&key, request, request->event.requested, request->event.start);
    return 0;
}

SEPARATE int begin_aio(u64 address_of_pointer) {
    struct task_struct *task = current_task();
    struct thread *thread = task_storage(&threads, task, 0, 0);
    struct request_key key = aio_key(address_of_pointer);
    struct user_iocb iocb;
    if (!thread || read_user(&iocb, sizeof iocb, (void *)key.address)) return 0;
    u64 opcode = iocb.opcode;
    OPAQUE(opcode);
    if (opcode >= OPCODES) return 0;
    const volatile struct call *call = &config.aio[opcode];
    if (!call->action) return 0;
    struct file *file = file_at(task, iocb.fd, BY_HELPER);
    struct request request = {event_of(thread, call->code, name_file(file, ENTRY)), 0, call->moves_bytes, is_direct(file)};
    request.event.fd = iocb.fd;
    if (call->moves_bytes) {
        request.event.offset = iocb.offset;
        request.event.requested = call->size >= 0 ? iocb.length : bytes_in_vectors(iocb.buffer, iocb.length);
    }
    begin_request(&key, &request);
    return 0;
}

/* io_submit did not take it. Only the first of a batch has an error of its own. */
SEPARATE int refuse_aio(u64 address_of_pointer, s64 error) {
    struct request_key key = aio_key(address_of_pointer);
    struct request *request = map_lookup(&requests, &key);
    if (request && error < 0) end_request(&key, request, error, now());
    else if (request) drop_request(&key);
    return 0;
}

SEPARATE int complete_aio(u64 address_of_event) {
    struct user_io_event done;
    if (read_user(&done, sizeof done, (void *)address_of_event)) return 0;
    struct request_key key = {current_task()->tgid, done.iocb};
    struct request *request = map_lookup(&requests, &key);
    if (request) end_request(&key, request, done.result, now());
    return 0;
}

SEPARATE int begin_aio_batch(u64 pointers, s64 count) {
    if (count > LARGEST_BATCH) ADD(shared.lost, count - LARGEST_BATCH);
    COUNT_UP(i, count, LARGEST_BATCH) settle_unreaped_aio(pointers + 8 * i), begin_aio(pointers + 8 * i);
    return 0;
}

SEPARATE int refuse_aio_batch(u64 pointers, s64 count, s64 error) {
    COUNT_UP(i, count, LARGEST_BATCH) refuse_aio(pointers + 8 * i, i ? 0 : error);
    return 0;
}

SEPARATE int complete_aio_batch(u64 results, s64 count) {
    if (count > LARGEST_BATCH) ADD(shared.lost, count - LARGEST_BATCH);
    COUNT_UP(i, count, LARGEST_BATCH) complete_aio(results + sizeof(struct user_io_event) * i);
    return 0;
}
