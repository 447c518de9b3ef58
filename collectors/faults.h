/* Reads through mmap: one hook gives a fault's start, and the perf event that counts it gives the end. */
#pragma once
#include "rows.h"
#include "stacks.h"

INLINE int begin_fault(int may_be_a_retry) {
    struct task_struct *task = current_task();
    struct thread *thread = followed(task);
    if (!thread) return 0;
    u64 number = task->min_flt + task->maj_flt + 1;
    if (may_be_a_retry && thread->fault_number == number) return 0; /* the same fault, tried again after its read */
    thread->fault_number = number;
    thread->fault_device_bytes = device_bytes_read(task);
    thread->fault_start = now();
    return 0;
}

SEC("tp_btf/mm_filemap_fault")
int on_file_fault(u64 *context) { return begin_fault(1); }

/* Before Linux 6.12 there is no hook for faults in files alone. */
SEC("perf_event")
int on_any_fault(void *context) { return begin_fault(0); }

INLINE int end_fault(void *context, u32 program) {
    struct task_struct *task = current_task();
    struct thread *thread = shared.stopped ? 0 : task_storage(&threads, task, 0, 0);
    if (!thread || !thread->fault_number || thread->fault_number != task->min_flt + task->maj_flt) return 0;
    u64 end = now(), bytes = device_bytes_read(task) - thread->fault_device_bytes;
    if (!bytes && program == MINOR_FAULT) return 0;
    struct mapped found = {.address = fault_address(context)};
    if (!find_mapping(&found) && !found.path) return 0; /* read from swap */
    struct event event = event_of(thread, config.mmap_read.code, name_at(found.path, program));
    event.key.stack = take_stack(context, thread, program);
    event.start = thread->fault_start, event.nanoseconds = end - thread->fault_start, event.bytes = bytes;
    if (found.path) event.offset = found.offset & -(u64)config.page_size;
    charge(&event, bytes, SHARED_ROW);
    /* A call whose buffer is a mapping does not count the fault again. */
    if (thread->state == IN_CALL) thread->start += event.nanoseconds, thread->device_bytes += bytes;
    return 0;
}

SEC("perf_event")
int on_major_fault(void *context) { return end_fault(context, MAJOR_FAULT); }

/* Sequential access hardly has major faults: minor ones start the readahead. */
SEC("perf_event")
int on_minor_fault(void *context) { return end_fault(context, MINOR_FAULT); }
