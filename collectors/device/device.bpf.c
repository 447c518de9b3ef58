/*
 * Folds the requests to the followed block devices into rows, by file, task and cause. It never
 * reads the data. ioprofile/collectors/device/program.py chooses which of the programs to load.
 */
#include "bios.h"

#define IORING_OP_WRITEV 2
#define IORING_OP_WRITE_FIXED 5
#define IORING_OP_WRITE 23

/* The kernel lends its tracing helpers only to programs with a GPL-compatible licence. */
char LICENSE[] SEC("license") = "Dual BSD/GPL";

SEC("tp_btf/block_bio_queue")
int on_queue(u64 *ctx)
{
	return queue_bio((void *)ctx[0]);
}

SEC("tp_btf/block_split")
int on_split(u64 *ctx)
{
	split_bio((void *)ctx[0]);
	return 0;
}

SEC("tp_btf/block_rq_issue")
int on_issue(u64 *ctx)
{
	issue_request((void *)ctx[0]);
	return 0;
}

SEC("tp_btf/block_rq_complete")
int on_complete(u64 *ctx)
{
	complete_request((void *)ctx[0], ctx[2]);
	return 0;
}

SEC("tp_btf/block_bio_complete")
int on_bio_complete(u64 *ctx)
{
	if (shared.flags & DEVICE_TAKES_BIOS)
		complete_whole_bio(address_of((void *)ctx[1]));
	return 0;
}

static __always_inline int dirty_folio(u64 *ctx)
{
	struct address_space *mapping = (void *)address_of((void *)ctx[1]);

	remember_dirtier((void *)address_of((void *)ctx[0]), BPF_CORE_READ(mapping, host));
	return 0;
}

/* This runs in the task that writes, whether by a call or through a mapping. */
SEC("tp_btf/writeback_dirty_folio")
int on_dirty_folio(u64 *ctx)
{
	return dirty_folio(ctx);
}

/* The hook had this name before the kernel had folios. */
SEC("tp_btf/writeback_dirty_page")
int on_dirty_page(u64 *ctx)
{
	return dirty_folio(ctx);
}

/* Python attaches the next two only once a bio has been deferred, since they cost time. */
SEC("tp_btf/mm_filemap_add_to_page_cache")
int on_add_to_cache(u64 *ctx)
{
	remember_submitter(folio_inode((void *)address_of((void *)ctx[0])), PROG_CACHE);
	return 0;
}

SEC("tp_btf/iomap_iter")
int on_iomap(u64 *ctx)
{
	struct iomap_iter *iter = (void *)ctx[0];

	if (iter->flags & IOMAP_DIRECT)
		remember_submitter((void *)address_of(iter->inode), PROG_DIRECT);
	return 0;
}

static __always_inline void count_call(struct inode *inode, u64 bytes, u32 program)
{
	struct device *device = device_at(find_device_of_inode((u64)inode));

	if (device)
		count_written(file_id(inode, program), current_task_id(program), device->counted,
			      bytes);
}

SEC("tp_btf/sys_exit")
int on_exit(u64 *ctx)
{
	const volatile struct call *call = call_numbered(syscall_number((void *)ctx[0]));
	s64 result = ctx[1];

	if (!call || !call->writes || result <= 0 || in_compat_syscall(bpf_get_current_task_btf()))
		return 0;
	count_call(inode_of_call((void *)ctx[0], call->fd - 1), result, PROG_CALL);
	return 0;
}

/* This counts buffered writes. Direct ones are counted by their bios. */
SEC("tp_btf/io_uring_complete")
int on_io_uring_complete(u64 *ctx)
{
	struct io_kiocb *request = (void *)address_of((void *)ctx[1]);
	u8 opcode = BPF_CORE_READ(request, opcode);
	struct file *file;
	s32 result;

	if (opcode != IORING_OP_WRITE && opcode != IORING_OP_WRITEV &&
	    opcode != IORING_OP_WRITE_FIXED)
		return 0;
	file = BPF_CORE_READ(request, file);
	result = BPF_CORE_READ(request, cqe.res);
	if (result > 0 && !(BPF_CORE_READ(file, f_flags) & O_DIRECT))
		count_call(data_inode(file), result, PROG_IO_URING);
	return 0;
}
