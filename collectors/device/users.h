/* Remembers who dirtied or read a file, for the requests that the kernel later makes for them. */
#pragma once
#include "names.h"

/* A file's writers are told apart in stretches of this many pages. */
#define STRETCH_PAGES 64
#define STRETCHES (1 << 16)

/* These two take the place of a stretch's number. */
#define LAST_DIRTIER (-1ull)
#define LAST_SUBMITTER (-2ull)

struct use {
	u64 file;
	u64 stretch;
};

/*
 * The oldest entries make way for new ones. One large file has many stretches, so they have a map
 * of their own, where they cannot push out all that we know of other files. Python sets the size
 * of the map of files.
 */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, struct use);
	__type(value, u64);
} file_users SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, STRETCHES);
	__type(key, struct use);
	__type(value, u64);
} stretch_users SEC(".maps");

static __always_inline void remember(void *users, u64 file, u64 stretch, u64 task)
{
	struct use use = {file, stretch};
	u64 *known = bpf_map_lookup_elem(users, &use);

	if (!known)
		bpf_map_update_elem(users, &use, &task, BPF_NOEXIST);
	else
		*known = task;
}

static __always_inline u64 recall(void *users, u64 file, u64 stretch)
{
	struct use use = {file, stretch};
	u64 *known = bpf_map_lookup_elem(users, &use);

	if (!known)
		return NOBODY;
	return *known;
}

static __always_inline u64 dirtier_of(u64 file, struct page *folio)
{
	u64 task = recall(&stretch_users, file, folio_index(folio) / STRETCH_PAGES);

	if (task != NOBODY)
		return task;
	return recall(&file_users, file, LAST_DIRTIER);
}

/* The name of such a thread is "jbd2/" and its device. */
static __always_inline bool is_jbd2(struct task_struct *task)
{
	const u32 jbd2 = 0x3264626a;

	return (task->flags & PF_KTHREAD) && *(u32 *)&task->comm == jbd2;
}

/* These threads dirty a folio again when they put it off, which does not make them its writer. */
static __always_inline bool is_flusher(void)
{
	struct task_struct *task = bpf_get_current_task_btf();

	return (task->flags & PF_WQ_WORKER) || is_jbd2(task);
}

static __always_inline void remember_dirtier(struct page *folio, struct inode *inode)
{
	u64 file, task;

	if (find_device_of_inode((u64)inode) == NO_DEVICE || is_flusher())
		return;
	file = file_id(inode, PROG_DIRTY);
	task = current_task_id(PROG_DIRTY);
	remember(&stretch_users, file, folio_index(folio) / STRETCH_PAGES, task);
	remember(&file_users, file, LAST_DIRTIER, task);
}

static __always_inline void remember_submitter(struct inode *inode, u32 program)
{
	if (find_device_of_inode((u64)inode) == NO_DEVICE)
		return;
	remember(&file_users, file_id(inode, program), LAST_SUBMITTER, current_task_id(program));
}
