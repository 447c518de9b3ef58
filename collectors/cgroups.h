/* Tells Python a task's cgroups, which /proc no longer shows once a brief process has ended. */
#pragma once
#include "files.h"

#define MAX_HIERARCHIES 20
#define MAX_CGROUP_LEVELS 32

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
	struct list_head *next;
};

struct kernfs_node {
	const char *name;
	u64 id;
};

struct cgroup_subsys_state {
	struct cgroup_subsys_state *parent;
	struct cgroup *cgroup;
};

struct cgroup_root {
	int hierarchy_id;
};

struct cgroup {
	struct cgroup_subsys_state self;
	int level;
	struct kernfs_node *kn;
	struct cgroup_root *root;
};

struct cgrp_cset_link {
	struct cgroup *cgrp;
	struct list_head cgrp_link;
};

struct css_set {
	struct cgroup *dfl_cgrp;
	struct list_head cgrp_links;
};

#pragma clang attribute pop

/* This is one component of the path that a set of cgroups has in one hierarchy. */
struct cgroup_announcement {
	u64 set;
	u32 hierarchy;
	u32 level;
	enum announcement_kind kind;
	u32 unused;
	char name[NAME_SIZE];
};

/* Announces a cgroup and each one above it. Returns false if the ring is full. */
__noinline int announce_cgroup(u64 address, u64 set)
{
	struct cgroup *at = (void *)address;

	for (int i = 0; at && i < MAX_CGROUP_LEVELS; i++) {
		struct cgroup_announcement *out;

		out = bpf_ringbuf_reserve(&announcements, sizeof(*out), 0);
		if (!out)
			return false;
		out->set = set;
		out->hierarchy = BPF_CORE_READ(at, root, hierarchy_id);
		out->level = BPF_CORE_READ(at, level);
		out->kind = ANNOUNCE_CGROUP;
		out->unused = 0;
		bpf_probe_read_kernel_str(out->name, NAME_SIZE, BPF_CORE_READ(at, kn, name));
		bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);
		at = BPF_CORE_READ(at, self.parent, cgroup);
	}
	return true;
}

static __always_inline struct cgroup *linked_cgroup(struct list_head *entry)
{
	struct cgrp_cset_link *link = NULL;

	link = (void *)entry - bpf_core_field_offset(link->cgrp_link);
	return BPF_CORE_READ(link, cgrp);
}

/*
 * Returns a number for a css_set's cgroups, and announces their paths once between two drains. The
 * set's address would not do, since the kernel soon gives it to another set. Returns 0 if the ring
 * is full.
 */
__noinline u64 cgroups_id(u64 set_address)
{
	struct list_head *head = &((struct css_set *)set_address)->cgrp_links;
	struct list_head *entry = BPF_CORE_READ(head, next);
	u64 id = 1;
	u64 *last;

	for (int i = 0; entry != head && i < MAX_HIERARCHIES; i++) {
		id = hash_word(id, BPF_CORE_READ(linked_cgroup(entry), kn, id));
		entry = BPF_CORE_READ(entry, next);
	}
	/* The root of the only hierarchy hashes to 0, which would stand for a full ring. */
	id |= 1;
	last = cache_slot(&announced, id);
	if (!last || *last == id + shared.drains)
		return id;
	entry = BPF_CORE_READ(head, next);
	for (int i = 0; entry != head && i < MAX_HIERARCHIES; i++) {
		if (!announce_cgroup((u64)linked_cgroup(entry), id))
			return 0;
		entry = BPF_CORE_READ(entry, next);
	}
	*last = id + shared.drains;
	return id;
}
