/* What the programs share with each other and with ioprofile/collectors/ebpf/. */
#pragma once
#include "common.h"
#include "waits/state.h"

/* These say how a call finds its file. ioprofile/collectors/ebpf/settings.py has the same list. */
enum action {
	ACTION_NONE,
	ACTION_BY_FD,
	ACTION_BY_PATH,
	ACTION_OPEN,
	ACTION_CLOSE,
	ACTION_COPY,
	ACTION_MSYNC,
	ACTION_RENAME,
	ACTION_HINT,
	ACTION_IOCTL,
	ACTION_PREFETCH,
	ACTION_AIO_SUBMIT,
	ACTION_AIO_EVENTS,
	ACTION_IO_URING_ENTER,
	ACTION_EXEC,
};

#define DIRECTION_READ 1
#define DIRECTION_WRITE 2
#define DIRECTION_MASK 3

/* This is a line of ioprofile/system/syscalls.py. */
struct call {
	/* The code is four times the call's index in that list, plus its direction. */
	u16 code;
	u8 action;
	u8 moves_bytes;
	/* These are positions among the arguments, or -1 where the call has no such argument. */
	s8 fd;
	s8 path;
	s8 other_fd;
	s8 size;
	s8 offset;
	s8 rw_flags;
	/* The call is one that can wait for a file lock. */
	u8 takes_locks;
	s8 padding[5];
};

#define MAX_SYSCALLS 512
#define MAX_OPCODES 64

const volatile struct config {
	/* A call that takes this many nanoseconds is also sent as an event. */
	u64 events_from;
	u32 own_pid;
	u32 pid_namespace;
	u32 page_size;
	u8 by_cgroup;
	u8 all_fds;
	u8 threads;
	u8 histograms;
	u8 stacks;
	u8 can_find_vma;
	u8 close_hook;
	u8 waits;
	/* Several targets share the program, and Python must learn whose each process is. */
	u8 for_group;
	u8 whole_host;
	u8 padding[2];
	struct call mmap_read;
	struct call syscalls[MAX_SYSCALLS];
	struct call io_uring[MAX_OPCODES];
	struct call aio[MAX_OPCODES];
} config = {};

struct shared {
	/* Python adds one at each drain. The lowest bit picks the map of rows. */
	u32 drains;
	u32 stopped;
	u32 follows_cgroups;
	u32 padding;
	u64 renames;
	u64 rows_made;
	/* This counts what did not fit in a map or a ring. */
	u64 lost;
	/* This counts the calls of which the kernel showed us only the entry or only the exit. */
	u64 half_seen;
	u64 compat_calls;
	u64 io_uring_calls;
	u64 aio_unreaped;
	u64 living_offspring;
	u64 untimed_closes;
	u64 lost_readings;
	u64 lacks_run_queue;
} shared = {};

/* The top bytes of the pid and tid in a key hold a tag, which this takes off. */
#define ID_MASK 0xffffff

/* The next three are KEY, SUMS and EVENT in ioprofile/aggregate/frames.py. */
struct key {
	u64 file;
	u64 stack;
	u32 pid;
	u32 tid;
	u16 call;
	u16 error;
	s16 latency;
	s16 size;
};

struct sums {
	u64 count;
	u64 bytes;
	u64 nanoseconds;
	u64 device_bytes;
	u64 device_unknown;
	u64 jumps;
};

/*
 * The key of a row names a thread or a CPU. So a row that only the exit of a system call writes is
 * spared the cost of atomic additions.
 */
enum row_access {
	OWN_ROW,
	SHARED_ROW,
};

static __always_inline void add_to(u64 *sum, u64 amount, enum row_access access)
{
	if (access == OWN_ROW)
		*sum += amount;
	else
		__sync_fetch_and_add(sum, amount);
}

struct event {
	struct key key;
	s64 start;
	s64 nanoseconds;
	s64 bytes;
	s64 fd;
	s64 offset;
	s64 requested;
	/* This is not sent as it is: see waits/rows.h. */
	u64 wait;
};

#define SENT_EVENT_BYTES __builtin_offsetof(struct event, wait)

enum thread_state {
	/* We have not yet seen the thread enter or leave a call that we watch. */
	NEW_THREAD,
	BETWEEN_CALLS,
	IN_CALL,
	/* The call makes no row, for example because it is on a socket. */
	IN_UNWANTED_CALL,
	/* close has returned, but the kernel is still releasing the file. */
	IN_DEFERRED_CLOSE,
};

#define MAX_ARGS 8
#define MAX_SAVED_PATH 256

/* A position of -1 selects the last slot, which always holds -1. */
#define ARG(args, position) ((args)[(position) & (MAX_ARGS - 1)])

struct task_names {
	u64 command[TASK_COMM_LEN / 8];
	u64 name[TASK_COMM_LEN / 8];
	/* A thread keeps the address of its css_set here, and announces its cgroups_id instead. */
	u64 cgroups;
};

/* The fields are in the order of how often they are used, since each line of the cache costs. */
struct thread {
	enum thread_state state;
	/* With `args` and what follows it, these two describe the call that the thread is in. */
	u16 syscall;
	u8 action;
	/* This is the number of the page fault that the thread is in, or was in last. */
	u64 fault_number;
	struct thread_waits waits;

	/* These two are the numbers that the thread has in ioprofile's PID namespace. */
	u32 pid;
	u32 tid;
	u32 kernel_tid;
	/* This is a hash of the process's name. ioprofile/collectors/ebpf/tasks.py explains it. */
	u16 command_tag;
	bool is_offspring;
	bool awaits_title;
	/* Under for_group, this is the css_set for which the followed cgroups were last tested. */
	u64 placed_in;
	struct task_names names;

	u64 args[MAX_ARGS];
	u32 write_flags;
	u64 start;
	u64 file;
	u64 other_file;
	u64 stack;
	u64 offset;
	u64 device_bytes;
	s64 close_result;

	u64 fault_start;
	u64 fault_device_bytes;
	struct split fault_split;

	/* This is when a snapshot first found the thread, if that was before its first call. */
	u64 first_seen;
	/* An open gets its name when it returns. This copy names one that does not. */
	char opening[MAX_SAVED_PATH];
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread);
} threads SEC(".maps");

/* Most tasks have no storage at all, and are spared the helper. */
static __always_inline struct thread *state_of_task(struct task_struct *task)
{
	if (!task->bpf_storage)
		return NULL;
	return bpf_task_storage_get(&threads, task, NULL, 0);
}

/* Python sets the sizes of the maps of rows and of the rings. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct key);
	__type(value, struct sums);
} even_rows SEC(".maps"), odd_rows SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} announcements SEC(".maps"), events SEC(".maps");

/* Each record in the ring of announcements has one of these at byte 16. */
enum announcement_kind {
	ANNOUNCE_WHOLE_PATH,
	ANNOUNCE_CUT_PATH,
	ANNOUNCE_NO_PATH,
	ANNOUNCE_UNMOUNTED_PATH,
	ANNOUNCE_STACK,
	ANNOUNCE_TASK,
	ANNOUNCE_LINEAGE,
	ANNOUNCE_CGROUP,
};

/*
 * A program can be interrupted by another on its CPU, but never by itself. So each one has its own
 * entry in the per-CPU maps of scratch space.
 */
enum program {
	PROG_ENTER,
	PROG_EXIT,
	PROG_SUBMIT,
	PROG_COMPLETE,
	PROG_MAJOR_FAULT,
	PROG_MINOR_FAULT,
	PROG_SNAPSHOT,
	PROG_COUNT,
};

/* The result is laid out as that of bpf_get_current_pid_tgid. */
__noinline u64 visible_pid_tgid(u64 task_address)
{
	struct task_struct *task = (void *)task_address;
	u64 tgid = pid_in_namespace(BPF_CORE_READ(task, group_leader, thread_pid),
				    config.pid_namespace);

	return tgid << 32 | pid_in_namespace(BPF_CORE_READ(task, thread_pid), config.pid_namespace);
}

#define KERNEL_THREAD_FLAG 0x00200000

/* The host is every process that has a number in our PID namespace, however it got there. */
static __always_inline bool is_of_host(struct task_struct *task)
{
	if (!config.whole_host || (task->flags & KERNEL_THREAD_FLAG))
		return false;
	return visible_pid_tgid(address_of(task)) != 0;
}

/* Python can mark only the leader of a process. Its other threads get their state from here. */
static __always_inline struct thread *thread_of(struct task_struct *task, bool is_in_cgroup)
{
	struct thread *thread = state_of_task(task);

	if (!thread) {
		if (!is_in_cgroup && !is_of_host(task)) {
			if (task->pid == task->tgid)
				return NULL;
			if (!state_of_task(task->group_leader))
				return NULL;
		}
		thread = bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
		if (!thread) {
			__sync_fetch_and_add(&shared.lost, 1);
			return NULL;
		}
	}
	/* The numbers differ if the thread is new, or if an exec has made it the leader. */
	if (thread->kernel_tid != task->pid) {
		u64 pid_tgid = visible_pid_tgid(address_of(task));

		thread->pid = pid_tgid >> 32;
		thread->tid = pid_tgid;
		thread->kernel_tid = task->pid;
		thread->names.command[0] = 0;
		ARG(thread->args, -1) = -1;
	}
	if (thread->pid == config.own_pid)
		return NULL;
	return thread;
}
