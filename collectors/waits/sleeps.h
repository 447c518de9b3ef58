/*
 * Times each stay off the CPU of a followed thread, and finds its cause. Only --waits loads this.
 */
#pragma once
#include "../files.h"
#include "known_stacks.h"
#include "scheduler.h"
#include "throttle.h"

static __always_inline const volatile struct call *call_of(const struct thread *thread)
{
	return &config.syscalls[thread->syscall % MAX_SYSCALLS];
}

static __always_inline bool is_in_file_call(const struct thread *thread)
{
	if (thread->state != IN_CALL && thread->state != IN_DEFERRED_CLOSE)
		return false;
	u8 action = thread->action;
	/*
	 * Most calls of mmap and madvise are for memory, and an open has no file until it returns.
	 */
	if (action == ACTION_PREFETCH)
		return false;
	return thread->file == NO_FILE || thread->file & FILE_IS_STORAGE || action == ACTION_COPY;
}

static __always_inline bool is_in_call_on_descriptor(const struct thread *thread)
{
	if (thread->state != IN_CALL && thread->state != IN_UNWANTED_CALL)
		return false;
	return thread->action == ACTION_BY_FD;
}

static __always_inline bool awaits_requests(const struct thread *thread)
{
	u8 action = thread->action;
	return thread->state == IN_UNWANTED_CALL &&
	       (action == ACTION_AIO_EVENTS || action == ACTION_IO_URING_ENTER);
}

static __always_inline bool is_uninterruptible(u32 state)
{
	return (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;
}

/* Sets the cause and the purpose of a sleep, given the rules that match its stack. */
static __always_inline void judge_sleep(struct task_struct *task, struct thread *thread, u32 state,
					u32 rules)
{
	bool is_in_call = is_in_file_call(thread);
	bool is_deep = is_uninterruptible(state);

	/*
	 * A call on a socket, a pipe or a terminal passes through the same functions as a file's.
	 */
	if (!is_in_call && is_in_call_on_descriptor(thread))
		rules &= ~RULE_FILE;
	if (is_deep && is_in_iowait(task))
		rules |= RULE_STORAGE;
	/* This finds a wait for a file lock even where the kernel's symbols are hidden. */
	if (is_in_call && !is_deep && !(rules & RULE_REMOTE) && call_of(thread)->takes_locks)
		rules |= RULE_FILE_LOCK;

	u32 cause = cause_by_rules(rules);
	if (is_in_call && thread->file & FILE_IS_REMOTE &&
	    (cause == WAIT_STORAGE || cause == WAIT_OTHER))
		cause = WAIT_REMOTE;
	if (cause == WAIT_STORAGE) {
		bool only_reads =
			is_in_call && (call_of(thread)->code & DIRECTION_MASK) == DIRECTION_READ;
		if (is_throttled(task, is_in_call && !only_reads))
			cause = WAIT_THROTTLE;
	}
	thread->waits.cause = cause;

	/* A file call may still be idle: it can be the open of a FIFO, or a copy to a socket. */
	bool is_for_files = stack_is_for_files(rules, is_deep);
	if (is_in_call && (is_deep || cause != WAIT_OTHER))
		is_for_files = true;
	thread->waits.purpose = is_for_files ? FOR_FILES : NOT_FOR_FILES;
}

/* Most sleeps are in futex, poll and the like, and are spared the cost of reading a stack. */
static __always_inline bool needs_stack(const struct thread *thread, u32 state)
{
	if (is_uninterruptible(state) || is_in_file_call(thread))
		return true;
	/* The call that it was in when we came may sleep more than once. */
	return thread->state == NEW_THREAD && thread->waits.purpose == FOR_FILES;
}

static __always_inline bool is_in_fault(struct task_struct *task, const struct thread *thread)
{
	return thread->fault_number == next_fault_of(task);
}

/* Returns whether a stay off the CPU belongs to a row, or may do so, whatever its cause. */
static __always_inline bool is_timed(struct task_struct *task, const struct thread *thread)
{
	if (thread->state == BETWEEN_CALLS || thread->state == IN_UNWANTED_CALL)
		return awaits_requests(thread) || is_in_fault(task, thread);
	return true;
}

static __always_inline void leave_cpu(void *ctx, struct task_struct *task, struct thread *thread,
				      bool is_preempted)
{
	struct thread_waits *waits = &thread->waits;
	u32 state = is_preempted ? TASK_RUNNING : state_of(task);

	waits->has_switched = true;
	waits->left_at = 0;
	if (!is_timed(task, thread) && !is_uninterruptible(state))
		return;
	waits->run_delay_on_leaving = run_delay_of(task);
	if (state == TASK_RUNNING) {
		waits->cause = WAIT_RUN_QUEUE;
	} else if (needs_stack(thread, state)) {
		bool is_in_call = thread->state == IN_CALL || thread->state == IN_UNWANTED_CALL;
		u32 call = is_in_call ? thread->syscall : MAX_SYSCALLS;
		judge_sleep(task, thread, state, rules_at_switch(ctx, call));
	} else {
		waits->cause = WAIT_OTHER;
		waits->purpose = awaits_requests(thread) ? FOR_REQUESTS : NOT_FOR_FILES;
	}
	waits->left_at = bpf_ktime_get_ns();
}

/* Returns how much of the present stay off the CPU was sleep. The rest was in the run queue. */
static __always_inline u64 time_asleep(struct task_struct *task, const struct thread_waits *waits,
				       u64 away)
{
	if (waits->cause == WAIT_RUN_QUEUE)
		return 0;
	return remainder_of(away, elapsed(waits->run_delay_on_leaving, run_delay_of(task)));
}

static __always_inline void add_stay(struct split *split, u32 cause, u64 away, u64 asleep)
{
	split->off_cpu += away;
	split->by_cause[cause % WAITS] += asleep;
	split->by_cause[WAIT_RUN_QUEUE] += away - asleep;
}

static __always_inline void return_to_cpu(struct task_struct *task, struct thread *thread, u64 now,
					  bool was_in_fault)
{
	struct thread_waits *waits = &thread->waits;
	/* A program that was preempted on its way here finds the stay ended. */
	u64 left_at = READ_ONCE(waits->left_at);
	if (!left_at)
		return;
	u64 away = elapsed(left_at, now);
	u64 asleep = time_asleep(task, waits, away);
	u32 cause = waits->cause;

	barrier_var(cause);
	waits->left_at = 0;
	waits->has_switched = true;
	add_stay(&waits->call, cause, away, asleep);
	if (was_in_fault)
		add_stay(&thread->fault_split, cause, away, asleep);
	if (waits->purpose == FOR_FILES)
		waits->file_wait += asleep;
	if (waits->purpose == FOR_REQUESTS && asleep) {
		if (waits->has_reaped)
			waits->unclaimed = 0;
		waits->has_reaped = false;
		waits->unclaimed += asleep;
		waits->unclaimed_until = now - (away - asleep);
	}
}

__noinline int end_stay_late(int ends_fault)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = state_of_task(task);
	if (thread)
		return_to_cpu(task, thread, bpf_ktime_get_ns() - time_since_arrival(task),
			      ends_fault || is_in_fault(task, thread));
	return 0;
}

/*
 * A kernel may switch to a thread without running our hook. The current thread's stay is then still
 * open, and its whole sleep would pass for time on the CPU.
 */
static __always_inline void end_open_stay(struct thread *thread, bool ends_fault)
{
	if (config.waits && thread->waits.left_at)
		end_stay_late(ends_fault);
}

/* Only the first three arguments are the same on every kernel. */
SEC("tp_btf/sched_switch")
int on_switch(u64 *ctx)
{
	bool is_preempted = ctx[0];
	struct task_struct *previous = (void *)ctx[1];
	struct task_struct *next = (void *)ctx[2];

	/*
	 * Creating a thread's state is not safe while the run queue is locked, so these only look.
	 */
	struct thread *thread = state_of_task(next);
	if (thread && thread->waits.left_at)
		return_to_cpu(next, thread, bpf_ktime_get_ns(), is_in_fault(next, thread));
	thread = state_of_task(previous);
	if (thread) {
		end_open_stay(thread, false);
		leave_cpu(ctx, previous, thread, is_preempted);
	}
	return 0;
}

/* Begins the stay of a thread that left the CPU before we came. */
static __always_inline void find_sleep(struct task_struct *task, struct thread *thread)
{
	struct thread_waits *waits = &thread->waits;
	u32 reader = IN_ITERATOR;

	if (waits->left_at || waits->has_switched || is_on_cpu(task))
		return;
	struct kernel_stack *stack = bpf_map_lookup_elem(&kernel_stacks, &reader);
	if (!stack)
		return;
	u32 state = state_of(task);
	waits->run_delay_on_leaving = run_delay_of(task);
	if (state == TASK_RUNNING) {
		waits->cause = WAIT_RUN_QUEUE;
	} else {
		long bytes = bpf_get_task_stack(task, stack, sizeof(*stack), 0);
		judge_sleep(task, thread, state, rules_in_stack(reader, bytes));
	}
	waits->left_at = bpf_ktime_get_ns();
}

/* Returns what a thread waits for at this moment. */
static __always_inline u32 present_wait(struct task_struct *task, const struct thread *thread)
{
	if (!thread->waits.left_at || is_on_cpu(task))
		return WAIT_CPU;
	if (state_of(task) == TASK_RUNNING)
		return WAIT_RUN_QUEUE;
	return thread->waits.cause;
}
