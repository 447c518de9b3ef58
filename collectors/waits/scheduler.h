/* Reads the scheduler's own accounts of a thread, which /proc/TID/schedstat shows too. */
#pragma once
#include "../kernel.h"

#define TASK_RUNNING 0
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_NOLOAD 0x400

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct rq {
	u64 clock, clock_task;
	struct task_struct *curr;
};
struct cfs_rq {
	struct rq *rq;
};
struct sched_entity {
	u64 exec_start, sum_exec_runtime;
	struct cfs_rq *cfs_rq;
};
struct sched_info {
	u64 run_delay, last_queued, last_arrival;
};
struct task_struct___scheduled {
	unsigned int __state, flags;
	unsigned in_iowait : 1;
	struct sched_entity se;
	struct sched_info sched_info;
	u64 start_time;
};
struct task_struct___before_5_14 {
	long state;
};
#pragma clang attribute pop

#define SCHEDULED(task) ((struct task_struct___scheduled *)(task))

/* This takes CONFIG_SCHED_INFO and CONFIG_FAIR_GROUP_SCHED, which every distribution sets. */
static __always_inline int knows_run_queue(void)
{
	return bpf_core_field_exists(SCHEDULED(0)->sched_info.run_delay) &&
	       bpf_core_field_exists(SCHEDULED(0)->se.cfs_rq);
}

static __always_inline u32 state_of(struct task_struct *task)
{
	if (bpf_core_field_exists(SCHEDULED(task)->__state))
		return SCHEDULED(task)->__state;
	return BPF_CORE_READ((struct task_struct___before_5_14 *)task, state);
}

static __always_inline int is_in_iowait(struct task_struct *task)
{
	enum {
		BYTE_OFFSET = 0,
		LEFT_SHIFT = 4,
		RIGHT_SHIFT = 5
	};
	struct task_struct___scheduled *scheduled = SCHEDULED(task);
	u32 offset = __builtin_preserve_field_info(scheduled->in_iowait, BYTE_OFFSET);
	u64 word = read_word((void *)task + offset);
	word <<= __builtin_preserve_field_info(scheduled->in_iowait, LEFT_SHIFT);
	return word >> __builtin_preserve_field_info(scheduled->in_iowait, RIGHT_SHIFT);
}

static __always_inline struct rq *run_queue_of(struct task_struct *task)
{
	return SCHEDULED(task)->se.cfs_rq->rq;
}

static __always_inline int is_on_cpu(struct task_struct *task)
{
	return knows_run_queue() && BPF_CORE_READ(run_queue_of(task), curr) == task;
}

/* Returns zero if the part seems larger than the whole, as it may when two clocks measured them. */
static __always_inline u64 remainder_of(u64 whole, u64 part)
{
	if (part > whole)
		return 0;
	return whole - part;
}

/* Returns zero if `to` comes first, as it may when two CPUs have read the clock. */
static __always_inline u64 elapsed(u64 from, u64 to)
{
	if ((s64)(to - from) < 0)
		return 0;
	return to - from;
}

/*
 * The kernel adds a wait for a CPU to `run_delay` only once it is over, so add the present one.
 * The run queue's clock is fresh at a context switch, and at most a tick old otherwise.
 */
static __always_inline u64 run_delay_of(struct task_struct *task)
{
	if (!knows_run_queue())
		return 0;
	u64 delay = SCHEDULED(task)->sched_info.run_delay;
	u64 queued_at = SCHEDULED(task)->sched_info.last_queued;
	if (queued_at)
		delay += elapsed(queued_at, run_queue_of(task)->clock);
	return delay;
}

/* Returns how long the current thread has had its CPU, which may be up to a tick too little. */
static __always_inline u64 time_since_arrival(struct task_struct *task)
{
	if (!knows_run_queue())
		return 0;
	return elapsed(SCHEDULED(task)->sched_info.last_arrival, run_queue_of(task)->clock);
}
