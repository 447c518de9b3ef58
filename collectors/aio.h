/* Follows each libaio request from io_submit until io_getevents returns it. */
#pragma once
#include "requests.h"

#define MAX_BATCH 1024
#define MAX_VECTORS 64

/* The next two are from linux/aio_abi.h, for a little-endian machine. */
struct user_iocb {
	u64 data;
	u64 key_and_flags;
	u16 opcode;
	u16 priority;
	u32 fd;
	u64 buffer;
	u64 length;
	u64 offset;
};

struct user_io_event {
	u64 data;
	u64 iocb;
	s64 result;
	s64 other_result;
};

struct user_iovec {
	u64 base;
	u64 length;
};

__noinline u64 bytes_in_vectors(u64 address, u64 count)
{
	struct user_iovec *vectors = (void *)address;
	u64 total = 0;

	for (s64 i = 0; within(i, count, MAX_VECTORS); i++) {
		u64 length = 0;

		bpf_probe_read_user(&length, sizeof(length), &vectors[i].length);
		total += length;
	}
	return total;
}

/* `slot` is the address of one pointer in the array that io_submit was given. */
static __always_inline struct request_key aio_key(u64 slot)
{
	struct request_key key = {.process = bpf_get_current_task_btf()->tgid};

	bpf_probe_read_user(&key.address, sizeof(key.address), (void *)slot);
	return key;
}

/* If an iocb comes again with no io_getevents between, the program read the ring itself. */
__noinline int settle_unreaped_aio(u64 slot)
{
	struct request_key key = aio_key(slot);
	struct request *request = bpf_map_lookup_elem(&requests, &key);

	if (!request)
		return 0;
	__sync_fetch_and_add(&shared.aio_unreaped, 1);
	finish_request(request, request->event.requested, request->event.start);
	charge_request(&key, request);
	return 0;
}

__noinline int begin_aio(u64 slot, u64 file_number, int direct)
{
	struct thread *thread = bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, 0);
	struct request_key key = aio_key(slot);
	const volatile struct call *call;
	struct request request = {};
	struct user_iocb iocb;
	u64 opcode;

	if (!thread || bpf_probe_read_user(&iocb, sizeof(iocb), (void *)key.address))
		return 0;
	opcode = iocb.opcode;
	barrier_var(opcode);
	if (opcode >= MAX_OPCODES)
		return 0;
	call = &config.aio[opcode];
	if (call->action == ACTION_NONE)
		return 0;

	init_event(&request.event, thread, call->code, file_number);
	request.event.fd = iocb.fd;
	request.action = call->action;
	request.moves_bytes = call->moves_bytes;
	request.is_direct = direct;
	if (call->moves_bytes) {
		request.event.offset = iocb.offset;
		if (call->size >= 0)
			request.event.requested = iocb.length;
		else
			request.event.requested = bytes_in_vectors(iocb.buffer, iocb.length);
	}
	begin_request(&key, &request);
	return 0;
}

/* The file is named here, because begin_aio leaves too little of the stack for a walk. */
__noinline int submit_aio(u64 slot)
{
	struct user_iocb *iocb = (void *)aio_key(slot).address;
	struct file *file;
	u32 fd;

	settle_unreaped_aio(slot);
	if (bpf_probe_read_user(&fd, sizeof(fd), &iocb->fd))
		return 0;
	file = file_at(bpf_get_current_task_btf(), fd);
	return begin_aio(slot, file_id(file, PROG_ENTER), is_direct(file));
}

/* io_submit did not take this request. Only the first of a batch has an error of its own. */
__noinline int refuse_aio(u64 slot, s64 error)
{
	struct request_key key = aio_key(slot);
	struct request *request = bpf_map_lookup_elem(&requests, &key);

	if (!request)
		return 0;
	if (error >= 0) {
		bpf_map_delete_elem(&requests, &key);
		return 0;
	}
	finish_request(request, error, bpf_ktime_get_ns());
	charge_request(&key, request);
	return 0;
}

__noinline int complete_aio(u64 event_address)
{
	struct request_key key = {.process = bpf_get_current_task_btf()->tgid};
	struct user_io_event done;
	struct request *request;

	if (bpf_probe_read_user(&done, sizeof(done), (void *)event_address))
		return 0;
	key.address = done.iocb;
	request = bpf_map_lookup_elem(&requests, &key);
	if (!request)
		return 0;
	finish_request(request, done.result, bpf_ktime_get_ns());
	charge_request(&key, request);
	return 0;
}

__noinline int submit_aio_batch(u64 slots, s64 count)
{
	if (count > MAX_BATCH)
		__sync_fetch_and_add(&shared.lost, count - MAX_BATCH);
	for (s64 i = 0; within(i, count, MAX_BATCH); i++)
		submit_aio(slots + i * sizeof(u64));
	return 0;
}

/* Takes back the requests of a batch beyond those that io_submit accepted. */
__noinline int refuse_aio_batch(u64 slots, s64 count, s64 result)
{
	if (result > 0) {
		slots += result * sizeof(u64);
		count -= result;
	}
	for (s64 i = 0; within(i, count, MAX_BATCH); i++)
		refuse_aio(slots + i * sizeof(u64), i == 0 ? result : 0);
	return 0;
}

__noinline int complete_aio_batch(u64 results, s64 count)
{
	if (count > MAX_BATCH)
		__sync_fetch_and_add(&shared.lost, count - MAX_BATCH);
	for (s64 i = 0; within(i, count, MAX_BATCH); i++)
		complete_aio(results + i * sizeof(struct user_io_event));
	return 0;
}
