/* Decides whose a bio is: its file, its task and its cause. */
#pragma once
#include "users.h"

static __always_inline enum direction direction_of(u32 flags, u32 bytes)
{
	u32 operation = flags & REQ_OP_MASK;

	if (operation == REQ_OP_DISCARD)
		return DIRECTION_DISCARD;
	if (!bytes)
		return DIRECTION_FLUSH;
	/* This is the kernel's own rule, by which writing zeroes is a write. */
	if (operation & 1)
		return DIRECTION_WRITE;
	return DIRECTION_READ;
}

/* Returns the struct iomap_dio of a bio or, in newer kernels, the smaller one that lies around it.
 */
static __always_inline void *direct_state(struct bio *bio)
{
	struct iomap_dio_simple *simple = NULL;

	if (bpf_core_field_exists(simple->bio)) {
		struct bio_set *pool = BPF_CORE_READ(bio, bi_pool);
		u32 offset = bpf_core_field_offset(simple->bio);

		if (BPF_CORE_READ(pool, front_pad) == offset)
			return (void *)bio - offset;
	}
	return BPF_CORE_READ(bio, bi_private);
}

/*
 * In direct I/O through iomap, as on ext4 and XFS, the bio's state begins with the kiocb. That
 * holds for calls, libaio and io_uring alike. For any other bio the pointers are nonsense, and do
 * not lead back to the bio's device.
 */
static __always_inline struct kiocb *direct_kiocb(struct bio *bio)
{
	void *state = direct_state(bio);
	struct super_block *sb;
	struct kiocb *kiocb;
	struct inode *inode;
	struct file *file;

	if (!state)
		return NULL;
	kiocb = (void *)read_word(state);
	file = BPF_CORE_READ(kiocb, ki_filp);
	inode = BPF_CORE_READ(file, f_inode);
	sb = BPF_CORE_READ(inode, i_sb);
	if (!sb || BPF_CORE_READ(sb, s_bdev) != BPF_CORE_READ(bio, bi_bdev))
		return NULL;
	return kiocb;
}

/* Returns the inode that holds the data of the file that a system call was given, or NULL. */
static __always_inline struct inode *inode_of_call(void *regs, u32 position)
{
	struct fdtable *table = bpf_get_current_task_btf()->files->fdt;
	u64 args[6];
	u32 fd;

	read_syscall_args(regs, args);
	/* Only splice and copy_file_range have it elsewhere than first. */
	fd = args[0];
	if (position != 0)
		fd = args[2];
	if (fd >= table->max_fds)
		return NULL;
	return data_inode((void *)read_word(table->fd + fd));
}

static __always_inline const volatile struct call *call_numbered(u64 number)
{
	barrier_var(number);
	if (number >= MAX_SYSCALLS || !config.syscalls[number].fd)
		return NULL;
	return &config.syscalls[number];
}

/* Returns the file that the current task is reading, writing or syncing, if it is on our devices.
 */
__noinline u64 file_of_current_call(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const volatile struct call *call;
	struct inode *inode;
	void *regs;

	if (!config.can_read_registers || (task->flags & PF_KTHREAD))
		return NOBODY;
	regs = (void *)bpf_task_pt_regs(task);
	call = call_numbered(syscall_number(regs));
	if (!call || in_compat_syscall(task))
		return NOBODY;
	inode = inode_of_call(regs, call->fd - 1);
	if (find_device_of_inode((u64)inode) == NO_DEVICE)
		return NOBODY;
	return file_id(inode, PROG_QUEUE);
}

/* A cgroup's limit holds a bio back, and a kernel worker submits it later on the task's behalf. */
static __always_inline u64 submitter_of(u64 file, u32 program)
{
	if (program == PROG_QUEUE) {
		struct task_struct *task = bpf_get_current_task_btf();

		if (!(task->flags & PF_WQ_WORKER))
			return task_id(task, program);
		__sync_fetch_and_add(&shared.deferred, 1);
	}
	return recall(&file_users, file, LAST_SUBMITTER);
}

static __always_inline bool is_journal(struct bio *bio, struct key *key, bool from_jbd2)
{
	u32 flags = BPF_CORE_READ(bio, bi_opf);
	struct buffer_head *buffer = BPF_CORE_READ(bio, bi_private);

	if (key->direction == DIRECTION_FLUSH)
		return from_jbd2;
	if (key->direction != DIRECTION_WRITE)
		return false;
	/* XFS's log has these two flags together, and so has ext4's journal in newer kernels. */
	if ((flags & REQ_META) && (flags & REQ_IDLE))
		return true;
	/* jbd2 also writes files' data before a commit, but not through buffer heads. */
	return from_jbd2 && BPF_CORE_READ(buffer, b_bdev) == BPF_CORE_READ(bio, bi_bdev);
}

/* Returns the inode in whose cache a folio is, if that is a file or a device that we follow. */
static __always_inline struct inode *followed_inode(struct page *folio)
{
	struct inode *inode = folio_inode(folio);

	if (!inode || find_device_of_inode((u64)inode) == NO_DEVICE)
		return NULL;
	return inode;
}

static __always_inline bool is_metadata(struct bio *bio, struct key *key, struct inode *inode)
{
	u32 type = BPF_CORE_READ(inode, i_mode) & S_IFMT;

	if (BPF_CORE_READ(bio, bi_opf) & REQ_META)
		return true;
	if (type == S_IFDIR)
		return true;
	/* A mounted file system holds its device, and keeps its own blocks in the device's cache.
	 */
	return type == S_IFBLK && key->direction == DIRECTION_WRITE &&
	       BPF_CORE_READ(bio, bi_bdev, bd_holder);
}

/*
 * Fills in the file, task and cause of a bio that is not direct I/O through iomap. The current task
 * tells us something only in PROG_QUEUE: at a completion it is whoever was interrupted.
 */
__noinline int find_owner(u64 bio_address, struct key *key, u32 program)
{
	struct task_struct *current = bpf_get_current_task_btf();
	bool is_submitter = program == PROG_QUEUE;
	bool from_process = is_submitter && !(current->flags & PF_KTHREAD);
	struct bio *bio = (void *)bio_address;
	struct page *folio = NULL;
	struct inode *inode = NULL;

	if (!key)
		return 0;
	if (key->direction == DIRECTION_READ || key->direction == DIRECTION_WRITE)
		folio = first_folio(bio);
	if (folio)
		inode = followed_inode(folio);

	key->file = NOBODY;
	key->task = NOBODY;
	if (is_journal(bio, key, is_submitter && is_jbd2(current))) {
		/* A commit holds everyone's changes, whoever happens to write it. */
		key->cause = CAUSE_JOURNAL;
		return 0;
	}
	if (is_metadata(bio, key, inode)) {
		key->cause = CAUSE_METADATA;
	} else if (inode) {
		key->file = file_id(inode, program);
		if (key->direction == DIRECTION_READ) {
			key->cause = CAUSE_READ;
			key->task = submitter_of(key->file, program);
			return 0;
		}
		if (!from_process) {
			key->cause = CAUSE_WRITEBACK;
			key->task = dirtier_of(key->file, folio);
			return 0;
		}
		key->cause = CAUSE_SYNC;
	} else if (folio && is_being_swapped(folio)) {
		key->cause = CAUSE_SWAP;
	} else if (from_process && key->direction == DIRECTION_FLUSH) {
		key->cause = CAUSE_SYNC;
		key->file = file_of_current_call();
	} else if (from_process && folio) {
		/* The pages are in no cache, so this is direct I/O to a device file or on btrfs. */
		key->cause = CAUSE_DIRECT;
		key->file = file_of_current_call();
	} else {
		key->cause = CAUSE_OTHER;
	}
	if (is_submitter)
		key->task = current_task_id(program);
	return 0;
}
