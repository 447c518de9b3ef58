/* The points at which the other programs let us measure why a thread waited. */
#pragma once
#include "times.h"

static __always_inline void begin_split(struct split *split)
{
	if (config.waits && split->off_cpu)
		*split = (struct split){};
}

/* A call that never left the CPU, as most do not, keeps the event's default of WAIT_CPU. */
static __always_inline void end_split(struct split *split, struct event *event, u32 which)
{
	if (!config.waits || !split->off_cpu)
		return;
	event->wait = which;
	split->whole = event->nanoseconds;
	split->by_cause[WAIT_CPU] = remainder_of(split->whole, split->off_cpu);
	/* The file of an open or of a fault was not known while the thread slept. */
	if (event->key.file & FILE_IS_REMOTE) {
		split->by_cause[WAIT_REMOTE] +=
			split->by_cause[WAIT_STORAGE] + split->by_cause[WAIT_OTHER];
		split->by_cause[WAIT_STORAGE] = 0;
		split->by_cause[WAIT_OTHER] = 0;
	}
}

static __always_inline void waits_begin_call(struct thread *thread)
{
	end_open_stay(thread, false);
	begin_split(&thread->waits.call);
}

static __always_inline void waits_end_call(struct thread *thread, struct event *event)
{
	end_open_stay(thread, false);
	end_split(&thread->waits.call, event, SPLIT_OF_CALL);
}

static __always_inline void waits_begin_fault(struct thread *thread)
{
	end_open_stay(thread, false);
	begin_split(&thread->fault_split);
}

static __always_inline void waits_end_fault(struct thread *thread, struct event *event)
{
	struct split *call = &thread->waits.call;
	struct split *fault = &thread->fault_split;

	end_open_stay(thread, true);
	/*
	 * A fault within a call has a row of its own, so the call must not count its waits again.
	 */
	if (config.waits && fault->off_cpu && thread->state == IN_CALL) {
		for (u32 cause = WAIT_RUN_QUEUE; cause < WAITS; cause++)
			call->by_cause[cause] =
				remainder_of(call->by_cause[cause], fault->by_cause[cause]);
		call->off_cpu = remainder_of(call->off_cpu, fault->off_cpu);
	}
	end_split(fault, event, SPLIT_OF_FAULT);
}

/*
 * Counts the current thread's sleep for requests as a wait on files, as far back as this request
 * goes. Returns whether the thread has stayed on its CPU since it submitted the request.
 */
__noinline int reap_request(u32 pid, u32 tid, u64 start, u32 switches)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = state_of_task(task);
	if (!thread || thread->pid != pid)
		return false;
	end_open_stay(thread, false);
	struct thread_waits *waits = &thread->waits;
	u64 claimed = elapsed(start, waits->unclaimed_until);
	if (claimed > waits->unclaimed)
		claimed = waits->unclaimed;
	waits->file_wait += claimed;
	waits->unclaimed -= claimed;
	waits->unclaimed_until -= claimed;
	waits->has_reaped = true;
	return thread->tid == tid && switches_of(task) == switches;
}

/* No thread sleeps inside a request, so it has one cause, which follows from its kind. */
static __always_inline void waits_end_request(struct event *event, u8 action, bool is_direct,
					      u32 switches)
{
	u64 file = event->key.file;
	u16 direction = event->key.call & DIRECTION_MASK;

	if (!config.waits)
		return;
	event->wait = WAIT_OTHER;
	if (!(file & FILE_IS_STORAGE))
		return;
	bool ran_at_once = reap_request(event->key.pid & ID_MASK, event->key.tid & ID_MASK,
					event->start, switches);
	if (ran_at_once && !is_direct)
		event->wait = WAIT_CPU;
	else if (file & FILE_IS_REMOTE)
		event->wait = WAIT_REMOTE;
	else if (action == ACTION_BY_FD && (is_direct || direction != DIRECTION_WRITE))
		event->wait = WAIT_STORAGE;
}

static __always_inline void waits_thread_exit(struct task_struct *task, struct thread *thread)
{
	end_open_stay(thread, false);
	thread->waits.has_ended = true;
	send_reading(task, thread, true);
}

static __always_inline void waits_snapshot(struct task_struct *task, struct thread *thread)
{
	if (thread->waits.has_ended)
		return;
	if (config.waits)
		find_sleep(task, thread);
	send_reading(task, thread, false);
}
