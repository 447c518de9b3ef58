/* Follows tasks from fork to exit, tells Python their names, and lists the calls they are in. */
#pragma once
#include "files.h"
#include "group.h"
#include "requests.h"
#include "waits/hooks.h"

#define NO_CALL (-1u)

struct task_announcement {
	u64 time;
	u32 pid;
	u32 tid;
	enum announcement_kind kind;
	u32 command_tag;
	struct task_names names;
	/* Only a PostgreSQL backend has one. Python keeps the kind of backend and drops the rest.
	 */
	char title[TITLE_SIZE];
};

/*
 * This is what a snapshot gives for each thread that is in a call. A thread that has entered none
 * since we attached has NO_CALL.
 */
struct call_in_flight {
	u32 pid;
	u32 tid;
	u64 file;
	u64 start;
	u32 code;
	/* This means something only under --waits. */
	u32 wait;
};

/* Returns whether the current process has replaced its command line with "postgres: ...". */
static __always_inline bool has_postgres_title(struct task_struct *task)
{
	struct {
		u64 word;
		u64 rest;
	} start;

	if (bpf_probe_read_user(&start, sizeof(start), (void *)BPF_CORE_READ(task, mm, arg_start)))
		return false;
	return start.word == POSTGRES && (char)start.rest == ':';
}

/* Returns the tag of the process's name, or -1 if the ring is full. */
__noinline int announce_task(u64 task_address, u32 pid, u32 tid, u64 cgroups, int with_title)
{
	struct task_struct *task = (void *)task_address;
	struct task_struct *leader = BPF_CORE_READ(task, group_leader);
	struct task_announcement out = {
		.time = bpf_ktime_get_ns(),
		.pid = pid,
		.tid = tid,
		.kind = ANNOUNCE_TASK,
	};

	bpf_probe_read_kernel(out.names.command, TASK_COMM_LEN, &leader->comm);
	bpf_probe_read_kernel(out.names.name, TASK_COMM_LEN, &task->comm);
	out.names.cgroups = cgroups;
	out.command_tag = hash_word(hash_word(0, out.names.command[0]), out.names.command[1]) >> 48;
	if (with_title)
		bpf_probe_read_user_str(out.title, TITLE_SIZE,
					(void *)BPF_CORE_READ(task, mm, arg_start));
	if (bpf_ringbuf_output(&announcements, &out, sizeof(out), BPF_RB_NO_WAKEUP))
		return -1;
	return out.command_tag;
}

/* The two calls are side by side, and not nested, because nested calls share 512 bytes of stack. */
static __always_inline int announce_names(struct task_struct *task, struct thread *thread,
					  bool with_title)
{
	u64 cgroups = cgroups_id(address_of(task->cgroups));

	if (!cgroups)
		return -1;
	return announce_task(address_of(task), thread->pid, thread->tid, cgroups, with_title);
}

/*
 * Announces a task's names if they have changed. Comparing them at each call costs a few loads,
 * and catches exec, prctl and writes to /proc/PID/comm alike.
 */
static __always_inline void update_names(struct task_struct *task, struct thread *thread)
{
	const u64 *command = (u64 *)&task->group_leader->comm;
	const u64 *name = (u64 *)&task->comm;
	struct task_names *known = &thread->names;
	u64 cgroups = (u64)task->cgroups;
	int tag;

	if (known->command[0] == command[0] && known->command[1] == command[1] &&
	    known->name[0] == name[0] && known->name[1] == name[1] && known->cgroups == cgroups)
		return;
	tag = announce_names(task, thread, false);
	if (tag < 0)
		return;
	thread->command_tag = tag;
	known->cgroups = cgroups;
	known->command[0] = command[0];
	known->command[1] = command[1];
	known->name[0] = name[0];
	known->name[1] = name[1];
	thread->awaits_title = known->command[0] == POSTGRES || known->command[0] == POSTMASTER;
}

/* A backend sets its title some calls after its fork, and may end before Python could read it. */
static __always_inline void update_title(struct task_struct *task, struct thread *thread)
{
	if (!thread->awaits_title || !has_postgres_title(task))
		return;
	if (announce_names(task, thread, true) >= 0)
		thread->awaits_title = false;
}

SEC("tp_btf/sched_process_fork")
int on_fork(u64 *ctx)
{
	struct task_struct *parent = (void *)ctx[0];
	struct task_struct *child = (void *)ctx[1];
	struct thread *forking = bpf_task_storage_get(&threads, parent, NULL, 0);
	struct thread *thread;

	if (!forking && !bpf_task_storage_get(&threads, parent->group_leader, NULL, 0))
		return 0;
	thread = bpf_task_storage_get(&threads, child, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!thread) {
		__sync_fetch_and_add(&shared.lost, 1);
		return 0;
	}
	thread->is_offspring = true;
	thread->state = BETWEEN_CALLS;
	__sync_fetch_and_add(&shared.living_offspring, 1);
	if (config.for_group && forking)
		thread->placed_in = forking->placed_in;
	if (config.for_group && child->pid == child->tgid)
		announce_lineage(visible_pid_tgid(address_of(child)) >> 32,
				 visible_pid_tgid(address_of(parent)) >> 32, 0);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int on_task_exit(u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);

	if (thread && thread->is_offspring)
		__sync_fetch_and_add(&shared.living_offspring, -1);
	thread = followed_thread(task);
	if (!thread)
		return 0;
	update_names(task, thread);
	waits_thread_exit(task, thread);
	return 0;
}

static __always_inline u64 opening_id(struct task_struct *task, struct thread *thread)
{
	const volatile struct call *call = &config.syscalls[thread->syscall % MAX_SYSCALLS];

	if (call->action != ACTION_OPEN || !thread->opening[0])
		return NO_FILE;
	return given_path_id(task, dirfd_of(call, thread->args), address_of(thread->opening),
			     PROG_SNAPSHOT);
}

/* Python compares our own cgroups with what /proc shows, to learn where its namespace begins. */
static __always_inline void announce_own_cgroups(void)
{
	struct task_struct *own = bpf_get_current_task_btf();

	announce_task(address_of(own), 0, config.own_pid, cgroups_id(address_of(own->cgroups)),
		      false);
}

/* Python runs this over every task once it has attached, at each drain, and at the end. */
SEC("iter/task")
int snapshot(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct call_in_flight out;
	struct thread *thread;

	calibrate_clock(ctx->meta->session_id);
	if (ctx->meta->seq_num == 0)
		announce_own_cgroups();
	/* The kernel calls us once more after the last task. */
	if (!task) {
		if (!FOR_LIBBPF_0)
			bpf_for_each_map_elem(&requests, name_open_request, NULL, 0);
		return 0;
	}
	if (task->exit_state)
		return 0;
	thread = thread_of(task, false);
	if (!thread)
		return 0;
	if (thread->state == NEW_THREAD && !thread->first_seen)
		thread->first_seen = bpf_ktime_get_ns();
	update_names(task, thread);
	waits_snapshot(task, thread);

	out.pid = thread->pid;
	out.tid = thread->tid;
	out.wait = present_wait(task, thread);
	out.file = NO_FILE;
	if (thread->state == IN_CALL || thread->state == IN_DEFERRED_CLOSE) {
		out.start = thread->start;
		out.code = config.syscalls[thread->syscall % MAX_SYSCALLS].code;
		out.file = thread->file;
		if (out.file == NO_FILE)
			out.file = opening_id(task, thread);
	} else if (is_in_fault(task, thread)) {
		out.start = thread->fault_start;
		out.code = config.mmap_read.code;
	} else if (thread->state == NEW_THREAD) {
		out.start = thread->first_seen;
		out.code = NO_CALL;
	} else {
		return 0;
	}
	bpf_seq_write(ctx->meta->seq, &out, sizeof(out));
	return 0;
}
