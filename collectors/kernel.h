/*
 * The kernel's types, cut down to the fields that the programs read. libbpf finds the real place
 * of each field when it loads the programs (CO-RE), so this file stands in for vmlinux.h.
 */
#pragma once
#include "bpf.h"

#define TASK_COMM_LEN 16

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct qstr {
	u64 hash_len;
	unsigned char *name;
};

struct hlist_head {
	struct hlist_node *first;
};

struct inode {
	u16 i_mode;
	struct super_block *i_sb;
	struct address_space *i_mapping;
	struct hlist_head i_dentry;
	u32 i_rdev;
	unsigned long i_ino;
	u32 i_generation;
};

struct super_block {
	unsigned long s_magic;
	u32 s_dev;
	struct block_device *s_bdev;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
	struct super_block *d_sb;
};

struct vfsmount {
	struct dentry *mnt_root;
	struct super_block *mnt_sb;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
	struct mnt_namespace *mnt_ns;
	int mnt_id;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
	u32 f_flags;
	s64 f_pos;
};

struct backing_file {
	struct path user_path;
};

struct fdtable {
	u32 max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct fs_struct {
	struct path root;
	struct path pwd;
};

struct mm_struct {
	unsigned long arg_start;
};

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_pgoff;
	unsigned long vm_flags;
	struct file *vm_file;
};

struct ns_common {
	u32 inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	u32 level;
	struct upid numbers[1];
};

struct task_io_accounting {
	u64 read_bytes;
};

struct thread_info {
	unsigned long flags;
	u32 status;
};

struct seccomp {
	int mode;
};

struct task_struct {
	struct thread_info thread_info;
	int pid;
	int tgid;
	int exit_state;
	u32 flags;
	u64 start_time;
	char comm[TASK_COMM_LEN];
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct mm_struct *mm;
	struct files_struct *files;
	struct fs_struct *fs;
	struct css_set *cgroups;
	struct callback_head *task_works;
	struct rseq *rseq;
	struct seccomp seccomp;
	struct task_io_accounting ioac;
	unsigned long min_flt;
	unsigned long maj_flt;
	unsigned long nvcsw;
	unsigned long nivcsw;
	u64 self_exec_id;
	struct bpf_local_storage *bpf_storage;
};

struct bpf_iter_meta {
	struct seq_file *seq;
	u64 session_id;
	u64 seq_num;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

struct kiocb {
	struct file *ki_filp;
	s64 ki_pos;
	void *ki_complete;
};

struct io_rw {
	struct kiocb kiocb;
	u32 len;
};

struct io_cqe {
	u64 user_data;
	s32 res;
};

struct io_ring_ctx {
	u32 flags;
	u32 *sq_array;
	struct io_uring_sqe *sq_sqes;
	u32 cached_sq_head;
	u32 sq_entries;
};

struct io_kiocb {
	struct file *file;
	u8 opcode;
	u32 flags;
	struct io_cqe cqe;
	struct io_ring_ctx *ctx;
};

struct pt_regs___x86 {
	unsigned long di, si, dx, r10, r8, r9;
	unsigned long orig_ax;
};

struct pt_regs___arm64 {
	u64 regs[31];
	u64 orig_x0;
	s32 syscallno;
};

#pragma clang attribute pop

/* One object serves both machines. The other one's branch is dead when the verifier sees it. */
#define IS_X86 bpf_core_field_exists(((struct pt_regs___x86 *)0)->orig_ax)

#define ENOENT 2
#define EINTR 4
#define ERESTARTSYS 512
#define MAX_ERRNO 4095

#define AT_FDCWD (-100)
#define O_APPEND 02000
#define O_DSYNC 010000 /* O_SYNC includes this bit. */
#define O_DIRECT (IS_X86 ? 040000 : 0200000)
#define RWF_DSYNC 0x02
#define RWF_SYNC 0x04
#define RWF_APPEND 0x10

#define S_IFMT 0170000
#define S_IFREG 0100000
#define S_IFBLK 0060000
#define S_IFDIR 0040000

#define VM_EXEC 0x4
#define TS_COMPAT 0x2
#define TIF_32BIT 22

static __always_inline u64 read_word(const void *address)
{
	return READ_KERNEL((const u64 *)address);
}

static __always_inline u64 syscall_number(void *regs)
{
	if (IS_X86)
		return ((struct pt_regs___x86 *)regs)->orig_ax;
	return ((struct pt_regs___arm64 *)regs)->syscallno;
}

/* The registers still hold the arguments when the call returns. */
static __always_inline void read_syscall_args(void *regs, u64 *args)
{
	if (IS_X86) {
		struct pt_regs___x86 *x86 = regs;

		args[0] = x86->di;
		args[1] = x86->si;
		args[2] = x86->dx;
		args[3] = x86->r10;
		args[4] = x86->r8;
		args[5] = x86->r9;
		/* Without this the compiler would share loads between the two branches. */
		barrier();
	} else {
		struct pt_regs___arm64 *arm64 = regs;

		args[0] = arm64->orig_x0;
		args[1] = arm64->regs[1];
		args[2] = arm64->regs[2];
		args[3] = arm64->regs[3];
		args[4] = arm64->regs[4];
		args[5] = arm64->regs[5];
	}
}

static __always_inline bool in_compat_syscall(struct task_struct *task)
{
	if (IS_X86)
		return task->thread_info.status & TS_COMPAT;
	return task->thread_info.flags & (1 << TIF_32BIT);
}

static __always_inline bool has_seccomp_filter(struct task_struct *task)
{
	return bpf_core_field_exists(task->seccomp.mode) && task->seccomp.mode;
}

static __always_inline u64 device_bytes_read(struct task_struct *task)
{
	if (!bpf_core_field_exists(task->ioac.read_bytes))
		return 0;
	return task->ioac.read_bytes;
}

static __always_inline u32 switches_of(struct task_struct *task)
{
	return task->nvcsw + task->nivcsw;
}

/* The kernel counts a fault when it succeeds, so this is the number of one that is under way. */
static __always_inline u64 next_fault_of(struct task_struct *task)
{
	return task->min_flt + task->maj_flt + 1;
}

/* This is bpf_perf_event_data.addr, which follows the machine's registers. */
static __always_inline u64 fault_address(void *ctx)
{
	u64 address;

	if (IS_X86)
		asm volatile("%0 = *(u64 *)(%1 + 176)" : "=r"(address) : "r"(ctx));
	else
		asm volatile("%0 = *(u64 *)(%1 + 280)" : "=r"(address) : "r"(ctx));
	return address;
}
