/* Gives each file and each task a number, and tells Python its name once between two drains. */
#pragma once
#include "state.h"

#define NAME_SIZE 256
#define MAX_TEXT 4096
#define MAX_DEPTH 128
#define ANNOUNCED_SLOTS (1 << 16)

enum announcement_kind {
	ANNOUNCE_FILE,
	ANNOUNCE_TASK,
};

struct announcement {
	u64 id;
	enum announcement_kind kind;
	/* The walk came to the root of the file system or of the cgroups. */
	u32 is_whole;
	union {
		struct {
			u64 inode;
			/* This is the file system's device, or that which a device file stands for.
			 */
			u32 device;
			u32 mode;
		} file;
		struct {
			u32 pid;
			u32 title_length;
			u64 command[TASK_COMM_LEN / 8];
		} task;
	};
	/*
	 * The components of the file's or the cgroup's path go from the leaf up, and each ends in a
	 * NUL. A PostgreSQL backend's title comes before them.
	 */
	char text[MAX_TEXT + NAME_SIZE];
};

struct walk {
	struct announcement out;
	void *at;
	u64 length;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, PROG_COUNT);
	__type(key, u32);
	__type(value, struct walk);
} walks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, ANNOUNCED_SLOTS);
	__type(key, u32);
	__type(value, u64);
} announced SEC(".maps");

static __always_inline u64 *announced_slot(u64 id)
{
	u32 slot = (id >> 8) % ANNOUNCED_SLOTS;

	return bpf_map_lookup_elem(&announced, &slot);
}

/* `version` stands for whatever, besides a drain, makes the name worth telling again. */
static __always_inline bool is_announced(u64 id, u64 version)
{
	u64 *last = announced_slot(id);

	return last && *last == (id ^ version) + shared.drains;
}

static __always_inline u64 as_id(u64 hash)
{
	return hash | (OVERFLOWED + 1);
}

/* Takes one step towards the root, and returns whether there is another. */
__noinline int climb(u32 program)
{
	struct walk *walk = bpf_map_lookup_elem(&walks, &program);
	const void *name;
	void *parent;
	u64 length;
	long added;

	if (!walk || !walk->at)
		return false;
	if (walk->out.kind == ANNOUNCE_FILE) {
		struct dentry *dentry = walk->at;

		parent = BPF_CORE_READ(dentry, d_parent);
		name = BPF_CORE_READ(dentry, d_name.name);
	} else {
		struct kernfs_node *node = walk->at;

		parent = kernfs_parent(node);
		name = BPF_CORE_READ(node, name);
	}
	if (!parent || parent == walk->at) {
		walk->out.is_whole = true;
		return false;
	}
	length = walk->length;
	if (length > MAX_TEXT)
		return false;
	added = bpf_probe_read_kernel_str(&walk->out.text[length], NAME_SIZE, name);
	if (added <= 0)
		return false;
	walk->length = length + added;
	walk->at = parent;
	return true;
}

/* Adds the path to a record that is otherwise complete, and sends it. */
static __always_inline void announce(struct walk *walk, u32 program, u64 version)
{
	u64 *last = announced_slot(walk->out.id);
	u64 size;

	walk->out.is_whole = false;
	for (int i = 0; i < MAX_DEPTH; i++) {
		if (!climb(program))
			break;
	}
	size = __builtin_offsetof(struct announcement, text) + walk->length;
	barrier_var(size);
	if (!last || size > sizeof(walk->out))
		return;
	if (!bpf_ringbuf_output(&announcements, &walk->out, size, BPF_RB_NO_WAKEUP))
		*last = (walk->out.id ^ version) + shared.drains;
}

__noinline int announce_file(u64 inode_address, u64 id, u32 program)
{
	struct walk *walk = bpf_map_lookup_elem(&walks, &program);
	struct inode *inode = (void *)inode_address;

	if (!walk)
		return 0;
	walk->out.id = id;
	walk->out.kind = ANNOUNCE_FILE;
	walk->out.file.inode = BPF_CORE_READ(inode, i_ino);
	walk->out.file.mode = BPF_CORE_READ(inode, i_mode);
	walk->out.file.device = BPF_CORE_READ(inode, i_sb, s_dev);
	if ((walk->out.file.mode & S_IFMT) == S_IFBLK)
		walk->out.file.device = BPF_CORE_READ(inode, i_rdev);
	walk->at = any_dentry(inode);
	walk->length = 0;
	announce(walk, program, 0);
	return 0;
}

/* The name comes from the inode, so it does not matter when or by whom the file was opened. */
static __always_inline u64 file_id(struct inode *inode, u32 program)
{
	u64 id = hash_word((u64)BPF_CORE_READ(inode, i_sb), BPF_CORE_READ(inode, i_ino));

	/* ext4 gives a new file the inode number of the last one deleted, but a new generation. */
	id = as_id(hash_word(id, BPF_CORE_READ(inode, i_generation)));
	if (!is_announced(id, 0))
		announce_file((u64)inode, id, program);
	return id;
}

/* Returns a task's cgroup of version 2 or, if that is the root, the one that governs its I/O. */
static __always_inline struct kernfs_node *cgroup_node(struct task_struct *task)
{
	struct css_set *set = BPF_CORE_READ(task, cgroups);
	struct kernfs_node *node = BPF_CORE_READ(set, dfl_cgrp, kn);
	void *states = (void *)set + bpf_core_field_offset(set->subsys);
	struct cgroup_subsys_state *io;

	if (kernfs_parent(node) || !bpf_core_enum_value_exists(enum cgroup_subsys_id, io_cgrp_id))
		return node;
	states += sizeof(io) * bpf_core_enum_value(enum cgroup_subsys_id, io_cgrp_id);
	io = (void *)read_word(states);
	return BPF_CORE_READ(io, cgroup, kn);
}

static __always_inline bool is_postgres(u64 command)
{
	return command == POSTGRES || command == POSTMASTER;
}

/* All is read here, since the process may have ended by the time that Python looks. */
__noinline int announce_task(u64 id, u64 version, u32 program)
{
	struct walk *walk = bpf_map_lookup_elem(&walks, &program);
	struct task_struct *task = (void *)address_of(bpf_get_current_task_btf());
	struct task_struct *leader = BPF_CORE_READ(task, group_leader);
	long title = 0;

	if (!walk)
		return 0;
	walk->out.id = id;
	walk->out.kind = ANNOUNCE_TASK;
	walk->out.task.pid =
		pid_in_namespace(BPF_CORE_READ(leader, thread_pid), config.pid_namespace);
	bpf_probe_read_kernel(walk->out.task.command, TASK_COMM_LEN, &leader->comm);
	if (is_postgres(walk->out.task.command[0]))
		title = bpf_probe_read_user_str(walk->out.text, TITLE_SIZE,
						(void *)BPF_CORE_READ(task, mm, arg_start));
	if (title < 0)
		title = 0;
	walk->out.task.title_length = title;
	walk->length = title;
	walk->at = cgroup_node(task);
	announce(walk, program, version);
	return 0;
}

/* The task is the current one. A process gets a new number with a new name or cgroup. */
static __always_inline u64 task_id(struct task_struct *task, u32 program)
{
	struct task_struct *leader = task->group_leader;
	const u64 *command = (u64 *)&leader->comm;
	u64 id = hash_word(leader->start_time, task->tgid);
	u64 version = 0;

	id = hash_word(hash_word(id, command[0]), command[1]);
	id = as_id(hash_word(id, address_of(task->cgroups)));
	/* A backend sets its title some time after its fork, and may end before the next drain. */
	if (is_postgres(command[0]))
		bpf_probe_read_user(&version, sizeof(version), (void *)task->mm->arg_start + 8);
	if (!is_announced(id, version))
		announce_task(id, version, program);
	return id;
}

static __always_inline u64 current_task_id(u32 program)
{
	return task_id(bpf_get_current_task_btf(), program);
}
