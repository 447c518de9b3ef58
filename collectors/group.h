/* Decides whether the current task is ours to watch: by its mark, or by the cgroups it is in. */
#pragma once
#include "cgroups.h"

/* This is the cgroup of a capture. */
struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u32));
} cgroup SEC(".maps");

/* Under for_group, this gives a mask for the ID of each followed cgroup. Python sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, u32);
} group_cgroups SEC(".maps");

/* Tells Python a process's parent, or else the masks of the followed cgroups that hold it. */
__noinline int announce_lineage(u64 process, u64 parent, u32 mask)
{
	struct {
		u64 process;
		u64 parent;
		enum announcement_kind kind;
		u32 mask;
	} out = {process, parent, ANNOUNCE_LINEAGE, mask};

	if (bpf_ringbuf_output(&announcements, &out, sizeof(out), BPF_RB_NO_WAKEUP))
		__sync_fetch_and_add(&shared.lost, 1);
	return 0;
}

/* Returns the union of the masks of the current task's cgroup and of those above it. */
__noinline u32 mask_of_current_task(void)
{
	struct cgroup *at = bpf_get_current_task_btf()->cgroups->dfl_cgrp;
	u32 mask = 0;

	for (int i = 0; i < MAX_CGROUP_LEVELS; i++) {
		u64 id = at->kn->id;
		u32 *own = bpf_map_lookup_elem(&group_cgroups, &id);

		if (own)
			mask |= *own;
		if (!at->level)
			break;
		at = at->self.parent->cgroup;
	}
	return mask;
}

/* A group is the marked processes, their offspring, and whatever enters a followed cgroup. */
static __always_inline struct thread *thread_of_group(struct task_struct *task)
{
	struct thread *thread = thread_of(task, false);
	u64 cgroups = (u64)task->cgroups;
	u32 mask;

	if (thread && thread->placed_in == cgroups)
		return thread;
	mask = shared.follows_cgroups ? mask_of_current_task() : 0;
	if (!thread && mask)
		thread = thread_of(task, true);
	if (!thread)
		return NULL;
	/* Being in none is news only after a move. Before, Python may not have listed them. */
	if (mask || thread->placed_in)
		announce_lineage(thread->pid, 0, mask);
	thread->placed_in = cgroups;
	return thread;
}

/* Returns the state of the current task, or NULL if it is not ours to watch. */
static __always_inline struct thread *followed_thread(struct task_struct *task)
{
	if (shared.stopped)
		return NULL;
	if (config.for_group)
		return thread_of_group(task);
	if (config.by_cgroup && bpf_current_task_under_cgroup(&cgroup, 0) != 1)
		return NULL;
	return thread_of(task, config.by_cgroup);
}
