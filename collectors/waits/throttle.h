/*
 * Finds out whether a cgroup's limit (io.max, or blkio.throttle.*) holds a thread's I/O back. The
 * stack cannot tell, since the I/O is queued and the thread sleeps as it would for the disk.
 */
#pragma once
#include "../kernel.h"

#define MAX_CGROUP_DEVICES 32
#define MAX_CGROUP_DEPTH 8
#define MAX_BLOCK_POLICIES 6

enum cgroup_subsys_id {
	io_cgrp_id
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct list_head___io {
	void *next, *prev;
};
struct hlist_head___io {
	void *first;
};
struct hlist_node___io {
	void *next;
};
struct throtl_data {
	unsigned int nr_queued[2];
};
struct throtl_service_queue {
	struct list_head___io queued[2];
};
struct throtl_grp {
	struct throtl_data *td;
	struct throtl_service_queue service_queue;
};
struct request_queue___io {
	struct throtl_data *td;
};
struct blkcg_gq {
	struct request_queue___io *q;
	struct hlist_node___io blkcg_node;
	struct blkcg_gq *parent;
	struct throtl_grp *pd[MAX_BLOCK_POLICIES];
};
struct blkcg {
	struct hlist_head___io blkg_list;
};
struct css_set___io {
	struct blkcg *subsys[1];
};
struct task_struct___io {
	struct css_set___io *cgroups;
};
#pragma clang attribute pop

static __always_inline int kernel_has_throttling(void)
{
	return bpf_core_field_exists(((struct throtl_grp *)0)->td);
}

static __always_inline void *pointer_at(const void *address)
{
	return (void *)read_word(address);
}

static __always_inline int has_entries(const void *list)
{
	return pointer_at(list) != list;
}

/*
 * A blkcg_gq stands for one cgroup on one device. Each policy keeps its data in a slot of `pd`,
 * and throttling's is the one that points back at the device's throtl_data.
 */
__noinline int group_holds_io(u64 group_address, u64 device_address, int writes_too)
{
	if (!kernel_has_throttling())
		return 0;
	struct blkcg_gq *group = (void *)group_address;
	void *slots = &group->pd;
	for (int i = 0; i < MAX_BLOCK_POLICIES; i++) {
		struct throtl_grp *limits = pointer_at(slots + i * sizeof(void *));
		if (!limits || (u64)BPF_CORE_READ(limits, td) != device_address)
			continue;
		if (has_entries(&limits->service_queue.queued[0]))
			return 1;
		return writes_too && has_entries(&limits->service_queue.queued[1]);
	}
	return 0;
}

/* The limit may be that of a cgroup above the thread's own. */
__noinline int device_holds_io(u64 group_address, int writes_too)
{
	if (!kernel_has_throttling())
		return 0;
	struct blkcg_gq *group = (void *)group_address;
	struct throtl_data *device = BPF_CORE_READ(group, q, td);
	if (!device || !(BPF_CORE_READ(device, nr_queued[0]) | BPF_CORE_READ(device, nr_queued[1])))
		return 0;
	for (int depth = 0; group && depth < MAX_CGROUP_DEPTH; depth++) {
		if (group_holds_io((u64)group, (u64)device, writes_too))
			return 1;
		group = BPF_CORE_READ(group, parent);
	}
	return 0;
}

static __always_inline int is_throttled(struct task_struct *task, int writes_too)
{
	enum {
		BYTE_OFFSET = 0,
		ENUM_VALUE = 1
	};
	if (!kernel_has_throttling())
		return 0;
	u64 controller =
		__builtin_preserve_enum_value(*(enum cgroup_subsys_id *)io_cgrp_id, ENUM_VALUE);
	struct css_set___io *cgroups = BPF_CORE_READ((struct task_struct___io *)task, cgroups);
	struct blkcg *cgroup = pointer_at((void *)&cgroups->subsys + controller * sizeof(void *));
	void *node = BPF_CORE_READ(cgroup, blkg_list.first);
	u32 offset = __builtin_preserve_field_info(((struct blkcg_gq *)0)->blkcg_node, BYTE_OFFSET);
	for (int i = 0; node && i < MAX_CGROUP_DEVICES; i++) {
		if (device_holds_io((u64)node - offset, writes_too))
			return 1;
		node = pointer_at(node);
	}
	return 0;
}
