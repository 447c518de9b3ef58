/* Folds the file I/O of the followed threads into rows. It reads names and numbers, never the data. */
#include "faults.h"
#include "requests.h"

/* The kernel lends its tracing helpers only to programs under a GPL-compatible licence: see README.md. */
char licence[] SEC("license") = "Dual BSD/GPL";

#define ARGUMENT(thread, position) ((thread)->arguments[(position) & 7])

INLINE const volatile struct call *watched_call(u64 number) {
    OPAQUE(number);
    return number < SYSCALLS && config.syscalls[number].action ? &config.syscalls[number] : 0;
}

INLINE void begin_io(struct task_struct *task, struct thread *thread, const volatile struct call *call, enum reads reads) {
    struct file *file = file_at(task, ARGUMENT(thread, call->fd), reads);
    thread->file = name_of(path_of(file), 0, ENTRY, reads);
    if (!(call->code & 3) || !IS_STORAGE(thread->file)) return;
    thread->offset = ARGUMENT(thread, call->offset);
    thread->write_flags = call->code & WRITING ? word_at(&file->f_flags, reads) : 0;
    /* An append goes to the end of the file, wherever the position is. */
    if (thread->offset == -1 && !(thread->write_flags & O_APPEND)) thread->offset = word_at(&file->f_pos, reads);
}

SEPARATE u64 name_mapped(u64 address, u32 program) {
    struct mapped found = {.address = address};
    return find_mapping(&found) ? NO_FILE : found.path ? name_at(found.path, program) : UNWANTED_FILE;
}

INLINE int begin_call(u64 *context, enum reads reads) {
    const volatile struct call *call = watched_call(context[1]);
    if (!call) return 0;
    struct task_struct *task = current_task();
    struct thread *thread = followed(task);
    if (!thread) return 0;
    if (in_32_bit_call(task)) return ADD(shared.calls_of_32_bits, 1), 0;
    if (thread->state == IN_CALL) ADD(shared.lost, 1), IN_FLIGHT.begun--; /* its exit was missed */
    syscall_arguments((void *)context[0], thread->arguments);
    thread->state = IN_UNWANTED_CALL;
    thread->file = NO_FILE, thread->offset = -1;
    u8 action = call->action;
    if (action == IO || action == COPY) begin_io(task, thread, call, reads);
    if (action == COPY) thread->other_file = name_file(file_at(task, ARGUMENT(thread, call->other_fd), reads), ENTRY);
    else if (action == MSYNC) thread->file = name_mapped(thread->arguments[0], ENTRY);
    if (action == RENAME || action == AIO_EVENTS || (action != COPY && thread->file == UNWANTED_FILE)) return 0;
    thread->stack = take_stack(context, thread, ENTRY);
    if (action == AIO_SUBMIT) return begin_aio_batch(thread->arguments[2], thread->arguments[1]), 0;
    if (action == NOTICE) return shared.io_uring_calls = 1, 0;
    thread->state = IN_CALL;
    IN_FLIGHT.begun++;
    thread->device_bytes = device_bytes_read(task);
    thread->start = now();
    return 0;
}

SEC("tp_btf/sys_enter")
int on_enter(u64 *context) { return begin_call(context, BY_HELPER); }

/* A program of its own, since Linux 5.15 refuses a function that it lacks even in dead code. */
SEC("tp_btf/sys_enter")
int on_enter_casting(u64 *context) { return begin_call(context, BY_CAST); }

/* The time is spent once: files bear it rather than sockets, and two of a kind share it. */
INLINE void charge_destination(struct event *source, struct thread *thread, const volatile struct call *call) {
    struct event destination = *source;
    destination.key.file = thread->other_file;
    destination.key.call |= WRITING;
    destination.fd = (s32)ARGUMENT(thread, call->other_fd);
    if (IS_STORAGE(source->key.file) == IS_STORAGE(thread->other_file)) destination.nanoseconds >>= 1;
    else if (IS_STORAGE(source->key.file)) destination.nanoseconds = 0;
    source->nanoseconds -= destination.nanoseconds;
    source->key.call |= READING;
    charge(&destination, DEVICE_UNKNOWN, OWN_ROW);
}

SEC("tp_btf/sys_exit")
int on_exit(u64 *context) {
    const volatile struct call *call = watched_call(syscall_number((void *)context[0]));
    if (!call) return 0;
    struct task_struct *task = current_task();
    struct thread *thread = followed(task);
    if (!thread || in_32_bit_call(task)) return 0;
    s64 result = context[1];
    u32 state = thread->state;
    u8 action = call->action;
    thread->state = BETWEEN_CALLS;
    if (state == BETWEEN_CALLS) ADD(shared.lost, 1); /* its entry was missed */
    if (action == RENAME) ADD(shared.renames, 1);
    if (action == AIO_EVENTS) { /* it may have been waiting since before we came */
        syscall_arguments((void *)context[0], thread->arguments);
        complete_aio_batch(thread->arguments[3], result);
    }
    if (action == AIO_SUBMIT && state == IN_UNWANTED_CALL) {
        s64 accepted = result > 0 ? result : 0;
        refuse_aio_batch(thread->arguments[2] + 8 * accepted, thread->arguments[1] - accepted, result);
    }
    if (state != IN_CALL) return 0;

    u64 end = now();
    IN_FLIGHT.ended--;
    u64 device_bytes = device_bytes_read(task) - thread->device_bytes;
    if (action == PREFETCH) { /* MAP_POPULATE and MADV_WILLNEED read without a fault */
        if (!device_bytes || result < 0) return 0;
        thread->file = name_mapped(call->offset < 0 ? result : ARGUMENT(thread, call->offset), EXIT);
        result = device_bytes;
    }
    s32 fd = ARGUMENT(thread, call->fd);
    if (action == OPEN && result >= 0) thread->file = name_of(path_of(file_at(task, fd = result, BY_HELPER)), 1, EXIT, BY_HELPER);
    else if (action == OPEN || action == IO_BY_PATH) {
        if (call->path >= 0) thread->file = name_tried(task, call->fd >= 0, fd, ARGUMENT(thread, call->path), EXIT);
        fd = -1;
    }
    struct event event = event_of(thread, call->code, thread->file);
    event.start = thread->start, event.nanoseconds = end - thread->start;
    event.fd = fd, event.offset = thread->offset, event.requested = ARGUMENT(thread, call->size);
    set_result(&event, call->moves_bytes, result);
    if (action == COPY) charge_destination(&event, thread, call);
    if ((event.key.call & 3) == WRITING && IS_STORAGE(thread->file)) device_bytes = thread->write_flags & (O_DIRECT | O_DSYNC) ? event.bytes : 0;
    else if ((event.key.call & 3) != READING || !HAS(task->ioac.read_bytes)) device_bytes = DEVICE_UNKNOWN;
    charge(&event, device_bytes, OWN_ROW);
    return 0;
}

SEC("tp_btf/sched_process_fork")
int on_fork(u64 *context) {
    struct task_struct *parent = (void *)context[0];
    int is_followed = task_storage(&threads, parent, 0, 0) || task_storage(&threads, parent->group_leader, 0, 0);
    if (!is_followed) return 0;
    struct thread *child = task_storage(&threads, (void *)context[1], 0, CREATE);
    if (!child) return ADD(shared.lost, 1), 0;
    child->is_offspring = 1;
    ADD(shared.living_offspring, 1);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int on_end(u64 *context) {
    struct thread *thread = task_storage(&threads, current_task(), 0, 0);
    if (thread && thread->is_offspring) ADD(shared.living_offspring, -1);
    return 0;
}
