/* Follows each io_uring request from its submission to its completion. */
#pragma once
#include "requests.h"
#include "tasks.h"

#define IORING_SETUP_SQE128 (1 << 10)
#define IORING_SETUP_NO_SQARRAY (1 << 16)
#define SPLICE_F_FD_IN_FIXED (1u << 31)

/* This is struct io_uring_sqe of linux/io_uring.h, with one name for each union. */
struct user_sqe {
	u8 opcode;
	u8 flags;
	u16 ioprio;
	s32 fd;
	u64 addr2;
	u64 addr;
	u32 len;
	u32 op_flags;
	u64 user_data;
	u32 buf_index_and_personality;
	s32 splice_fd_in;
	u64 addr3;
	u64 padding;
};

/* A request has fields where a system call has arguments. These are their positions. */
enum sqe_field {
	SQE_FD,
	SQE_ADDR,
	SQE_LEN,
	SQE_ADDR2,
	SQE_ADDR3,
};

/*
 * Reads the entry that the kernel has just taken from the submission queue. Its layout is part of
 * the ABI, whereas the kernel's own copy differs between operations and between versions.
 */
static __always_inline bool read_sqe(struct io_kiocb *req, struct user_sqe *sqe)
{
	struct io_ring_ctx *ring = BPF_CORE_READ(req, ctx);
	u32 flags = BPF_CORE_READ(ring, flags);
	u32 index = BPF_CORE_READ(ring, cached_sq_head) - 1;
	struct user_sqe *sqes = (void *)BPF_CORE_READ(ring, sq_sqes);

	index &= BPF_CORE_READ(ring, sq_entries) - 1;
	if (!(flags & IORING_SETUP_NO_SQARRAY))
		index = READ_KERNEL(BPF_CORE_READ(ring, sq_array) + index);
	if (flags & IORING_SETUP_SQE128)
		index *= 2;
	if (bpf_probe_read_kernel(sqe, sizeof(*sqe), sqes + index))
		return false;
	return sqe->opcode == BPF_CORE_READ(req, opcode) &&
	       sqe->user_data == BPF_CORE_READ(req, cqe.user_data);
}

/* Names the file of a request that will not hold it when it completes, or the source of a splice.
 */
__noinline u64 submitted_file_id(u64 req_address, u64 opcode)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const volatile struct call *call;
	struct user_sqe sqe;
	s32 dirfd = AT_FDCWD;
	u64 path;

	if (opcode >= MAX_OPCODES || !read_sqe((void *)req_address, &sqe))
		return NO_FILE;
	call = &config.io_uring[opcode];

	/* A registered file has an index in place of a descriptor, and stays without a name. */
	if (call->action == ACTION_COPY) {
		if (sqe.op_flags & SPLICE_F_FD_IN_FIXED)
			return NO_FILE;
		return fd_id(task, sqe.splice_fd_in, PROG_SUBMIT);
	}
	if (call->action == ACTION_CLOSE) {
		/* For a close this field is file_index. */
		if (sqe.splice_fd_in)
			return NO_FILE;
		return fd_id(task, sqe.fd, PROG_SUBMIT);
	}

	if (call->fd == SQE_FD)
		dirfd = sqe.fd;
	else if (call->fd == SQE_LEN)
		dirfd = sqe.len;
	path = sqe.addr;
	if (call->path == SQE_ADDR2)
		path = sqe.addr2;
	else if (call->path == SQE_ADDR3)
		path = sqe.addr3;
	return given_path_id(task, dirfd, path, PROG_SUBMIT);
}

__noinline int begin_io_uring(u64 req_address, u64 opcode, u64 file)
{
	struct thread *thread = bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, 0);
	struct request_key key = {.address = req_address};
	struct io_rw *rw = (void *)req_address;
	const volatile struct call *call;
	struct request request = {};

	if (!thread || opcode >= MAX_OPCODES)
		return 0;
	call = &config.io_uring[opcode];
	init_event(&request.event, thread, call->code, file);
	request.identity = identity_of((void *)req_address);
	request.action = call->action;
	request.moves_bytes = call->moves_bytes;
	if (call->code & DIRECTION_MASK)
		request.event.offset = BPF_CORE_READ(rw, kiocb.ki_pos);
	if (call->size >= 0)
		request.event.requested = BPF_CORE_READ(rw, len);
	begin_request(&key, &request);
	return 0;
}

static __always_inline int submit_io_uring(struct io_kiocb *req)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = followed_thread(task);
	struct request_key key = {};
	u64 file = NO_FILE;
	u64 opcode;
	u8 action;

	if (!thread)
		return 0;
	update_names(task, thread);
	key.address = address_of(req);
	/* An earlier request here had IOSQE_CQE_SKIP_SUCCESS, or met a full completion queue. */
	if (bpf_map_lookup_elem(&requests, &key)) {
		__sync_fetch_and_add(&shared.lost, 1);
		bpf_map_delete_elem(&requests, &key);
	}

	opcode = BPF_CORE_READ(req, opcode);
	barrier_var(opcode);
	if (opcode >= MAX_OPCODES)
		return 0;
	action = config.io_uring[opcode].action;
	if (action == ACTION_NONE)
		return 0;
	if (action != ACTION_BY_FD && action != ACTION_HINT)
		file = submitted_file_id(key.address, opcode);
	begin_io_uring(key.address, opcode, file);
	return 0;
}

SEC("tp_btf/io_uring_submit_req")
int on_io_uring_submit(u64 *ctx)
{
	return submit_io_uring((void *)ctx[0]);
}

/* The hook had this name from Linux 6.0 to 6.3. */
SEC("tp_btf/io_uring_submit_sqe")
int on_io_uring_submit_sqe(u64 *ctx)
{
	return submit_io_uring((void *)ctx[0]);
}

SEC("tp_btf/io_uring_complete")
int on_io_uring_complete(u64 *ctx)
{
	struct request_key key = {.address = ctx[1]};
	struct io_kiocb *req = (void *)key.address;
	struct request *request;
	struct file *file;

	if (shared.stopped)
		return 0;
	request = bpf_map_lookup_elem(&requests, &key);
	if (!request || request->identity != identity_of(req))
		return 0;
	finish_request(request, BPF_CORE_READ(req, cqe.res), bpf_ktime_get_ns());

	/* The kernel sets this only when the request runs. It is right for registered files too. */
	file = BPF_CORE_READ(req, file);
	if (request->action == ACTION_BY_FD || request->action == ACTION_HINT) {
		request->event.key.file = file_id(file, PROG_COMPLETE);
		request->is_direct = is_direct(file);
	} else if (request->action == ACTION_COPY) {
		charge_destination(&request->event, file_id(file, PROG_COMPLETE), -1, SHARED_ROW);
	} else if (request->action == ACTION_RENAME) {
		__sync_fetch_and_add(&shared.renames, 1);
	}
	charge_request(&key, request);
	return 0;
}
