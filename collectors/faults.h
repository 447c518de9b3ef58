/*
 * Counts reads through mmap. One hook gives the start of a page fault, and the perf event that
 * counts the fault gives its end.
 */
#pragma once
#include "rows.h"
#include "stacks.h"
#include "tasks.h"
#include "waits/hooks.h"

static __always_inline int begin_fault(bool may_be_a_retry)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = followed_thread(task);
	u64 number;

	if (!thread)
		return 0;
	/* The kernel tries a fault again after its read, and counts it only when it succeeds. */
	number = next_fault_of(task);
	if (may_be_a_retry && thread->fault_number == number)
		return 0;
	update_names(task, thread);
	thread->fault_number = number;
	thread->fault_device_bytes = device_bytes_read(task);
	waits_begin_fault(thread);
	thread->fault_start = bpf_ktime_get_ns();
	return 0;
}

static __always_inline int end_fault(void *ctx, u32 program)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct mapping mapping = {};
	struct thread *thread;
	struct event event;
	u64 end, bytes;

	if (shared.stopped)
		return 0;
	thread = bpf_task_storage_get(&threads, task, NULL, 0);
	if (!thread || !thread->fault_number ||
	    thread->fault_number != task->min_flt + task->maj_flt)
		return 0;
	bytes = device_bytes_read(task) - thread->fault_device_bytes;
	if (!bytes && program == PROG_MINOR_FAULT)
		return 0;
	end = bpf_ktime_get_ns();

	/* A mapping with no file was read from swap. */
	mapping.address = fault_address(ctx);
	if (!find_mapping(&mapping) && !mapping.path)
		return 0;

	init_event(&event, thread, config.mmap_read.code, path_id(mapping.path, program));
	event.key.stack = take_stack(ctx, thread, program);
	event.start = thread->fault_start;
	event.nanoseconds = end - thread->fault_start;
	event.bytes = bytes;
	if (mapping.path)
		event.offset = mapping.offset & ~((u64)config.page_size - 1);
	waits_end_fault(thread, &event);
	charge(&event, bytes, SHARED_ROW);

	/* A call whose buffer is a mapping must not count the fault again. */
	if (thread->state == IN_CALL) {
		thread->start += event.nanoseconds;
		thread->device_bytes += bytes;
	}
	return 0;
}

SEC("tp_btf/mm_filemap_fault")
int on_file_fault(u64 *ctx)
{
	return begin_fault(true);
}

/* Before Linux 6.12 there is no hook for faults in files alone. */
SEC("perf_event")
int on_any_fault(void *ctx)
{
	return begin_fault(false);
}

SEC("perf_event")
int on_major_fault(void *ctx)
{
	return end_fault(ctx, PROG_MAJOR_FAULT);
}

/* Sequential access has hardly any major faults, because minor ones start the readahead. */
SEC("perf_event")
int on_minor_fault(void *ctx)
{
	return end_fault(ctx, PROG_MINOR_FAULT);
}
