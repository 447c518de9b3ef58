/* Keeps the requests of io_uring and libaio, which outlive the call that starts them. */
#pragma once
#include "rows.h"
#include "waits/hooks.h"

#define IOSQE_CQE_SKIP_SUCCESS (1 << 6)

struct request_key {
	/* This is 0 for io_uring, whose addresses are the kernel's. */
	u64 process;
	u64 address;
};

struct request {
	struct event event;
	u64 identity;
	u8 action;
	bool moves_bytes;
	bool is_direct;
	/* The thread had left its CPU this many times when it submitted the request. */
	u32 switches;
};

/* Python sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct request_key);
	__type(value, struct request);
} requests SEC(".maps");

static __always_inline bool is_direct(struct file *file)
{
	return BPF_CORE_READ(file, f_flags) & O_DIRECT;
}

static __always_inline void begin_request(struct request_key *key, struct request *request)
{
	request->event.wait = WAIT_OTHER;
	request->switches = switches_of(bpf_get_current_task_btf());
	request->event.start = bpf_ktime_get_ns();
	if (bpf_map_update_elem(&requests, key, request, BPF_ANY))
		__sync_fetch_and_add(&shared.lost, 1);
}

static __always_inline void finish_request(struct request *request, s64 result, u64 end)
{
	request->event.nanoseconds = end - request->event.start;
	set_result(&request->event, request->moves_bytes, result);
}

static __always_inline void charge_request(struct request_key *key, struct request *request)
{
	/* Other threads may do the reading for a buffered request, so we cannot count it. */
	s64 device_bytes = DEVICE_UNKNOWN;

	if (request->is_direct && request->action != ACTION_COPY &&
	    (request->event.key.call & DIRECTION_MASK))
		device_bytes = request->event.bytes;
	waits_end_request(&request->event, request->action, request->is_direct, request->switches);
	charge(&request->event, device_bytes, SHARED_ROW);
	bpf_map_delete_elem(&requests, key);
}

/* The kernel reuses its requests, for other rings too, and does not report every completion. */
static __always_inline u64 identity_of(struct io_kiocb *req)
{
	u64 hash = hash_word(BPF_CORE_READ(req, opcode), (u64)BPF_CORE_READ(req, ctx));

	return hash_word(hash, BPF_CORE_READ(req, cqe.user_data));
}

/*
 * An io_uring request gets its file when it completes. This names one that is still running, so
 * that Python can list it. A request that asked for no completion may have ended long ago.
 */
static long name_open_request(void *map, struct request_key *key, struct request *request,
			      void *ctx)
{
	struct io_kiocb *req = (void *)key->address;
	u8 flags = 0;

	if (key->process || request->action != ACTION_BY_FD || request->event.key.file != NO_FILE)
		return 0;
	bpf_probe_read_kernel(&flags, sizeof(flags), &req->flags);
	if (!(flags & IOSQE_CQE_SKIP_SUCCESS) && request->identity == identity_of(req))
		request->event.key.file = file_id(BPF_CORE_READ(req, file), PROG_SNAPSHOT);
	return 0;
}
