/* Follows each system call from its entry to its exit. */
#pragma once
#include "aio.h"
#include "rows.h"
#include "stacks.h"
#include "tasks.h"
#include "waits/hooks.h"

#define FICLONE 0x40049409
#define FICLONERANGE 0x4020940d

/* These say which hook, if any, sees the end of the work that close leaves behind. */
enum close_hook {
	CLOSE_DOES_ITS_WORK,
	CLOSE_HOOK_TASK_WORK,
	CLOSE_HOOK_RSEQ,
	CLOSE_HOOK_MISSING,
};

static __always_inline const volatile struct call *watched_call(u64 number)
{
	barrier_var(number);
	if (number >= MAX_SYSCALLS || config.syscalls[number].action == ACTION_NONE)
		return NULL;
	return &config.syscalls[number];
}

/* Returns whether an ioctl makes a reflink. If so, its third argument becomes the source's fd. */
static __always_inline bool prepare_reflink(struct thread *thread)
{
	u32 request = thread->args[1];

	/* struct file_clone_range begins with the descriptor, in 64 bits. */
	if (request == FICLONERANGE &&
	    bpf_probe_read_user(&thread->args[2], sizeof(u64), (void *)thread->args[2]))
		thread->args[2] = -1;
	return request == FICLONE || request == FICLONERANGE;
}

static __always_inline void begin_by_fd(struct task_struct *task, struct thread *thread,
					const volatile struct call *call, u32 program)
{
	struct file *file = file_at(task, ARG(thread->args, call->fd));

	thread->file = lookup_path(path_of(file), false, program);
	if (!(call->code & DIRECTION_MASK) || !(thread->file & FILE_IS_STORAGE))
		return;

	thread->write_flags = 0;
	if (call->code & DIRECTION_WRITE) {
		thread->write_flags = BPF_CORE_READ(file, f_flags);
		if (call->rw_flags >= 0) {
			u32 rw_flags = ARG(thread->args, call->rw_flags);

			if (rw_flags & (RWF_DSYNC | RWF_SYNC))
				thread->write_flags |= O_DSYNC;
			if (rw_flags & RWF_APPEND)
				thread->write_flags |= O_APPEND;
		}
	}
	/* An append goes to the end of the file, whatever the offset and the position are. */
	if (thread->write_flags & O_APPEND)
		return;
	thread->offset = ARG(thread->args, call->offset);
	if (thread->offset == -1)
		thread->offset = BPF_CORE_READ(file, f_pos);
}

/*
 * Returns the number of the path among the current call's arguments. This fails if the page that
 * holds the string has not been touched yet, so the exit of such a call tries again.
 */
__noinline u64 path_argument_id(u32 program)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
	const volatile struct call *call;

	if (!thread)
		return NO_FILE;
	call = &config.syscalls[thread->syscall % MAX_SYSCALLS];
	if (call->path < 0)
		return NO_FILE;
	return given_path_id(task, dirfd_of(call, thread->args), ARG(thread->args, call->path),
			     program);
}

static __always_inline void save_opening_path(struct thread *thread,
					      const volatile struct call *call)
{
	void *path = (void *)ARG(thread->args, call->path);

	/* A path that fills the buffer may have been cut, and no name is better than a wrong one.
	 */
	if (bpf_probe_read_user_str(thread->opening, MAX_SAVED_PATH, path) == MAX_SAVED_PATH)
		thread->opening[0] = '\0';
}

/* Reads a call's arguments and names its files. Returns whether the call will make a row. */
static __always_inline bool describe_call(struct task_struct *task, struct thread *thread,
					  const volatile struct call *call, void *regs, u32 program)
{
	read_syscall_args(regs, thread->args);
	thread->action = call->action;
	thread->file = NO_FILE;
	thread->offset = -1;

	switch (call->action) {
	case ACTION_BY_FD:
	case ACTION_CLOSE:
	case ACTION_HINT:
		begin_by_fd(task, thread, call, program);
		break;
	case ACTION_IOCTL:
		if (!prepare_reflink(thread))
			return false;
		/* fall through */
	case ACTION_COPY:
		thread->file = fd_id(task, ARG(thread->args, call->fd), program);
		thread->other_file = fd_id(task, ARG(thread->args, call->other_fd), program);
		return thread->file != UNWANTED_FILE || thread->other_file != UNWANTED_FILE;
	case ACTION_BY_PATH:
	case ACTION_RENAME:
		thread->file = path_argument_id(program);
		break;
	case ACTION_OPEN:
		save_opening_path(thread, call);
		break;
	case ACTION_MSYNC:
		thread->file = mapped_file_id(thread->args[0], program);
		break;
	case ACTION_PREFETCH:
		break;
	default:
		return false;
	}
	return thread->file != UNWANTED_FILE;
}

static __always_inline void enter_syscall(void *ctx, void *regs, u64 number,
					  const volatile struct call *call)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = followed_thread(task);
	u8 action = call->action;
	bool makes_row;

	/* We watch exec only so that a thread has its own state before it replaces the leader. */
	if (!thread || action == ACTION_EXEC)
		return;
	if (in_compat_syscall(task)) {
		__sync_fetch_and_add(&shared.compat_calls, 1);
		return;
	}
	if (thread->state == IN_CALL || thread->state == IN_DEFERRED_CLOSE)
		__sync_fetch_and_add(&shared.half_seen, 1);
	thread->state = IN_UNWANTED_CALL;
	thread->syscall = number;
	update_names(task, thread);
	update_title(task, thread);

	makes_row = describe_call(task, thread, call, regs, PROG_ENTER);
	if (makes_row || action == ACTION_AIO_SUBMIT || action == ACTION_IO_URING_ENTER)
		thread->stack = take_stack(ctx, thread, PROG_ENTER);
	if (action == ACTION_AIO_SUBMIT)
		submit_aio_batch(thread->args[2], thread->args[1]);
	if (action == ACTION_IO_URING_ENTER)
		shared.io_uring_calls = 1;
	if (!makes_row)
		return;

	thread->device_bytes = device_bytes_read(task);
	waits_begin_call(thread);
	thread->start = bpf_ktime_get_ns();
	/* A snapshot on another CPU must not see the new state beside the last call's start. */
	barrier();
	thread->state = IN_CALL;
}

/*
 * Sets up a call that is returning although we did not see it begin. Either it began before we
 * attached, or seccomp refused it, which happens before the hook for entries.
 */
__noinline int begin_call_late(u64 number, s64 result)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
	const volatile struct call *call = watched_call(number);
	bool was_interrupted = result == -EINTR || result <= -ERESTARTSYS;
	bool is_new;

	if (!thread || !call)
		return false;
	is_new = thread->state == NEW_THREAD;
	if (has_seccomp_filter(task) && result < 0 && !was_interrupted) {
		waits_begin_call(thread);
		thread->start = bpf_ktime_get_ns();
	} else if (is_new && thread->first_seen) {
		/* The file of a close is gone by now, and a prefetch needs its device bytes. */
		if (call->action == ACTION_CLOSE || call->action == ACTION_PREFETCH)
			return false;
		thread->start = thread->first_seen;
	} else {
		if (!is_new && !has_seccomp_filter(task))
			__sync_fetch_and_add(&shared.half_seen, 1);
		return false;
	}
	thread->syscall = number;
	thread->stack = 0;
	thread->device_bytes = device_bytes_read(task);
	return true;
}

/* Returns how many of a call's bytes came from the device or went to it. */
static __always_inline s64 device_bytes_of(struct task_struct *task, struct thread *thread,
					   u8 action, const struct event *event)
{
	u16 direction = event->key.call & DIRECTION_MASK;
	u64 bytes_read = device_bytes_read(task) - thread->device_bytes;

	if (direction == DIRECTION_WRITE && (thread->file & FILE_IS_STORAGE)) {
		if (thread->write_flags & (O_DIRECT | O_DSYNC))
			return event->bytes;
		return 0;
	}
	if (direction != DIRECTION_READ && action != ACTION_HINT)
		return DEVICE_UNKNOWN;
	if (!bpf_core_field_exists(task->ioac.read_bytes))
		return DEVICE_UNKNOWN;
	/* FUSE and some network file systems do not account for what they fetch. */
	if (!bytes_read && (thread->file & FILE_IS_REMOTE))
		return DEVICE_UNKNOWN;
	return bytes_read;
}

/*
 * Before Linux 6.6, close only queues the release of the file, and the kernel does that work after
 * the hook for exits. Returns whether another hook will end the call.
 */
static __always_inline bool close_ends_later(struct task_struct *task)
{
	if (config.close_hook == CLOSE_DOES_ITS_WORK || !task->task_works)
		return false;
	if (config.close_hook == CLOSE_HOOK_TASK_WORK)
		return true;
	if (config.close_hook == CLOSE_HOOK_RSEQ && bpf_core_field_exists(task->rseq) && task->rseq)
		return true;
	__sync_fetch_and_add(&shared.untimed_closes, 1);
	return false;
}

/* Names the file of a call that could not be named on entry. Returns false if it makes no row. */
static __always_inline bool name_on_exit(struct task_struct *task, struct thread *thread,
					 const volatile struct call *call, s64 result)
{
	struct file *file;
	u64 address = result;

	/* MAP_POPULATE and MADV_WILLNEED read without a fault. */
	if (call->action == ACTION_PREFETCH) {
		if (result < 0 || device_bytes_read(task) == thread->device_bytes)
			return false;
		if (call->offset >= 0)
			address = ARG(thread->args, call->offset);
		thread->file = mapped_file_id(address, PROG_EXIT);
	} else if (call->action == ACTION_OPEN && result >= 0) {
		file = file_at(task, result);
		thread->file = lookup_path(path_of(file), true, PROG_EXIT);
	} else if (call->path >= 0) {
		thread->file = path_argument_id(PROG_EXIT);
	}
	return true;
}

static __always_inline void charge_call(struct task_struct *task, struct thread *thread,
					const volatile struct call *call, s64 result, u64 end,
					bool began_unseen)
{
	s64 device_bytes = DEVICE_UNKNOWN;
	u8 action = call->action;
	struct event event;

	init_event(&event, thread, call->code, thread->file);
	event.start = thread->start;
	event.nanoseconds = end - thread->start;
	event.offset = thread->offset;
	event.requested = ARG(thread->args, call->size);
	if (action == ACTION_OPEN && result >= 0)
		event.fd = result;
	else if (action != ACTION_OPEN && call->path < 0)
		event.fd = (s32)ARG(thread->args, call->fd);
	if (action == ACTION_PREFETCH)
		result = device_bytes_read(task) - thread->device_bytes;
	set_result(&event, call->moves_bytes, result);
	waits_end_call(thread, &event);

	if (action == ACTION_COPY || action == ACTION_IOCTL)
		charge_destination(&event, thread->other_file, ARG(thread->args, call->other_fd),
				   OWN_ROW);
	if (!began_unseen && action != ACTION_IOCTL)
		device_bytes = device_bytes_of(task, thread, action, &event);
	charge(&event, device_bytes, OWN_ROW);
}

static __always_inline void exit_syscall(void *regs, u64 number, const volatile struct call *call,
					 s64 result)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = followed_thread(task);
	u8 action = call->action;
	bool began_unseen, makes_row;
	u64 end;

	if (!thread || action == ACTION_EXEC || in_compat_syscall(task))
		return;
	makes_row = thread->state == IN_CALL;
	began_unseen =
		(!makes_row && thread->state != IN_UNWANTED_CALL) || thread->syscall != number;
	if (began_unseen) {
		makes_row = begin_call_late(number, result) &&
			    describe_call(task, thread, call, regs, PROG_EXIT);
		/* The file's position has already moved. */
		thread->offset = -1;
	}
	thread->state = BETWEEN_CALLS;

	if (action == ACTION_AIO_EVENTS) {
		read_syscall_args(regs, thread->args);
		complete_aio_batch(thread->args[3], result);
	}
	if (action == ACTION_AIO_SUBMIT && !began_unseen)
		refuse_aio_batch(thread->args[2], thread->args[1], result);
	if (action == ACTION_RENAME)
		__sync_fetch_and_add(&shared.renames, 1);
	if (!makes_row)
		return;
	if (action == ACTION_CLOSE && close_ends_later(task)) {
		thread->close_result = result;
		thread->state = IN_DEFERRED_CLOSE;
		return;
	}

	end = bpf_ktime_get_ns();
	if (thread->file == NO_FILE && !name_on_exit(task, thread, call, result))
		return;
	charge_call(task, thread, call, result, end, began_unseen);
}

static __always_inline int end_deferred_close(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
	struct event event;

	if (!thread || thread->state != IN_DEFERRED_CLOSE || shared.stopped)
		return 0;
	thread->state = BETWEEN_CALLS;
	init_event(&event, thread, config.syscalls[thread->syscall % MAX_SYSCALLS].code,
		   thread->file);
	event.start = thread->start;
	event.nanoseconds = bpf_ktime_get_ns() - thread->start;
	event.fd = (s32)thread->args[0];
	set_result(&event, false, thread->close_result);
	waits_end_call(thread, &event);
	charge(&event, DEVICE_UNKNOWN, SHARED_ROW);
	return 0;
}
