/* libaio: pairs each request of io_submit with its result in io_getevents. */
#include "scanner.h"

#define MOST_OPEN_REQUESTS 65536 /* the kernel's default aio-max-nr: beyond it, results are not being logged */
#define LONGEST_SEARCH 256

typedef struct Request {
    struct Request *next, *last; /* `last` is kept on the first of a queue */
    const Call *call;
    Name *name;
    Charge charge;
    int64_t number;
} Request;

/* strace does not print a request's address when it is submitted: its tag is all that the two sides share. */
static int64_t queue_key(Text arguments, Text item) { return mix(mix(0, number_in(arguments)), number_in(field(item, TEXT("data")))); }

static const Call *call_of(Scanner *s, Text item) {
    Text opcode = field(item, TEXT("opcode"));
    if (find(opcode, TEXT("PREAD"))) return call_named(s, TEXT("aio_read"));
    if (find(opcode, TEXT("PWRITE"))) return call_named(s, TEXT("aio_write"));
    return find(opcode, TEXT("SYNC")) ? call_named(s, TEXT("aio_fsync")) : NULL;
}

static int64_t requested_bytes(Text item) {
    int64_t total = number_in(field(item, TEXT("nbytes")));
    if (total != UNKNOWN) return total;
    total = 0;
    for (Text vectors = inside(field(item, TEXT("buf"))), vector; take_item(&vectors, &vector);)
        total += number_in(field(vector, TEXT("iov_len"))) & INT32_MAX;
    return total;
}

void aio_begin_submit(Scanner *s, Task *task, Text arguments) {
    if (s->requests_open > MOST_OPEN_REQUESTS) aio_flush(s);
    task->pending.first_request = s->requests_made;
    int64_t shown = 0;
    for (Text items = inside(argument(arguments, 2)), item; take_item(&items, &item); s->requests_made++) {
        const Call *call = call_of(s, item);
        shown += find(field(item, TEXT("opcode")), TEXT("IOCB_CMD")) != NULL;
        if (!call) continue;
        Text descriptor = field(item, TEXT("fildes"));
        Request *request = heap_take(&s->heap, sizeof(Request));
        *request = (Request){.call = call, .name = name_of_descriptor(s, task, descriptor), .number = s->requests_made};
        request->charge = charge_of(task, call, &(Ending){.duration = UNKNOWN});
        request->charge.fd = number_in(descriptor);
        request->charge.offset = number_in(field(item, TEXT("offset")));
        request->charge.requested = call->moves_bytes ? requested_bytes(item) : 0;
        Request *first = map_get(&s->requests, queue_key(arguments, item));
        if (first) first->last = first->last->next = request;
        else map_put(&s->heap, &s->requests, queue_key(arguments, item), request->last = request);
        s->requests_open++;
    }
    s->count.aio_hidden += shown < number_in(argument(arguments, 1));
}

/* Takes the request with this number; or, without one, the oldest of this size, else the oldest. */
static Request *take_request(Scanner *s, int64_t key, int64_t number, int64_t size) {
    Request *first = map_get(&s->requests, key), *request = first, *before = NULL;
    for (int i = 0; request && (number == UNKNOWN ? request->charge.requested != size : request->number != number); i++) {
        before = request;
        request = i < LONGEST_SEARCH ? request->next : NULL;
    }
    if (!request && number == UNKNOWN) request = first, before = NULL;
    if (!request) return NULL;
    if (before) {
        before->next = request->next;
        if (first->last == request) first->last = before;
    } else if (request->next) {
        request->next->last = first->last;
        map_put(&s->heap, &s->requests, key, request->next);
    } else {
        map_remove(&s->requests, key);
    }
    s->requests_open--;
    return request;
}

static void charge_request(Scanner *s, Request *request, int64_t bytes, Text error) {
    request->charge.bytes = request->call->moves_bytes && bytes > 0 ? bytes : 0;
    fold_charge(s, &request->charge, request->call, request->name, error);
    heap_give(&s->heap, request);
}

void aio_end_submit(Scanner *s, Task *task, Text arguments, const Ending *ending) {
    int64_t position = 0, accepted = ending->value > 0 ? ending->value : 0;
    for (Text items = inside(argument(arguments, 2)), item; take_item(&items, &item); position++) {
        if (position < accepted) continue;
        Request *refused = take_request(s, queue_key(arguments, item), task->pending.first_request + position, 0);
        if (refused && !position && length_of(ending->error)) {
            refused->charge.duration = ending->duration;
            charge_request(s, refused, 0, ending->error);
        } else {
            heap_give(&s->heap, refused);
        }
    }
}

void aio_complete(Scanner *s, Task *task, Text arguments, const Ending *ending) {
    int64_t start = task->pending.start;
    for (Text items = inside(argument(arguments, 3)), item; take_item(&items, &item);) {
        Text result = field(item, TEXT("res"));
        if (!length_of(result)) continue;
        Request *request = take_request(s, queue_key(arguments, item), UNKNOWN, number_in(result));
        if (!request) continue; /* submitted before the log began, or not shown */
        if (ending->duration != UNKNOWN && start != UNKNOWN && request->charge.start != UNKNOWN) {
            int64_t latency = start + ending->duration - request->charge.start;
            request->charge.duration = latency > 0 ? latency : 0;
        } else if (ending->duration != UNKNOWN) { /* no clock: all that is known is the wait for it */
            request->charge.duration = ending->duration / (ending->value > 0 ? ending->value : 1);
        }
        charge_request(s, request, number_in(result), first_of(result) == '-' ? result : EMPTY);
    }
}

/* Requests whose results never appear count in full, and add no time. */
void aio_flush(Scanner *s) {
    EACH_SLOT(slot, &s->requests) {
        for (Request *request = slot->value, *next; request; request = next) {
            next = request->next;
            s->count.aio_uncompleted++;
            if (s->count.timed_calls) request->charge.duration = 0;
            charge_request(s, request, request->charge.requested, EMPTY);
        }
        slot->value = NULL;
    }
    s->requests.count = s->requests_open = 0;
}
