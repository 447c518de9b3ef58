/* The kernel's fields that the programs read. libbpf finds their real places when it loads them (CO-RE). */
#pragma once
#include "bpf.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct qstr { u64 hash_len; unsigned char *name; };
struct inode { u16 i_mode; unsigned long i_ino; u32 i_generation; };
struct dentry { struct dentry *d_parent; struct qstr d_name; struct inode *d_inode; struct super_block *d_sb; };
struct vfsmount { struct dentry *mnt_root; struct super_block *mnt_sb; };
struct mount { struct mount *mnt_parent; struct dentry *mnt_mountpoint; struct vfsmount mnt; };
struct path { struct vfsmount *mnt; struct dentry *dentry; };
struct file { struct path f_path; u32 f_flags; s64 f_pos; };
struct backing_file { struct path user_path; };
struct fdtable { u32 max_fds; struct file **fd; };
struct files_struct { struct fdtable *fdt; };
struct fs_struct { struct path root, pwd; };
struct vm_area_struct { unsigned long vm_start, vm_pgoff, vm_flags; struct file *vm_file; };
struct ns_common { u32 inum; };
struct pid_namespace { struct ns_common ns; };
struct upid { int nr; struct pid_namespace *ns; };
struct pid { u32 level; struct upid numbers[1]; };
struct task_io_accounting { u64 read_bytes; };
struct thread_info { unsigned long flags; u32 status; };
struct task_struct {
    struct thread_info thread_info;
    int pid, tgid;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct files_struct *files;
    struct fs_struct *fs;
    struct task_io_accounting ioac;
    unsigned long min_flt, maj_flt;
    u64 self_exec_id;
};
struct timespec64 { u64 tv_sec; };
struct kiocb { s64 ki_pos; };
struct io_rw { struct kiocb kiocb; u32 len; };
struct io_cqe { u64 user_data; s32 res; };
struct io_kiocb { struct file *file; u8 opcode; struct io_cqe cqe; struct io_ring_ctx *ctx; };
struct pt_regs___x86 { unsigned long di, si, dx, r10, r8, r9, orig_ax; };
struct pt_regs___arm { u64 regs[31]; u64 orig_x0; s32 syscallno; };
#pragma clang attribute pop

/* From Linux 6.2 a cast lets a program load from any address, which costs less than the helper's call. */
enum reads { BY_HELPER, BY_CAST };
extern void *bpf_rdonly_cast(const void *address, u32 type) __attribute__((section(".ksyms"), weak));

INLINE u64 word_at(const void *address, enum reads reads) {
    if (reads == BY_HELPER) return READ(*(u64 *)address);
    /* Any struct that starts with a number would do. */
    struct timespec64 *word = bpf_rdonly_cast(address, __builtin_btf_type_id(*(struct timespec64 *)0, 1));
    return word->tv_sec;
}

/* One object serves both machines: the other one's branch is dead by the time the verifier sees it. */
#define IS_X86 HAS(((struct pt_regs___x86 *)0)->orig_ax)

INLINE u64 syscall_number(void *registers) {
    if (IS_X86) return ((struct pt_regs___x86 *)registers)->orig_ax;
    return ((struct pt_regs___arm *)registers)->syscallno;
}

INLINE void syscall_arguments(void *registers, u64 *into) {
    if (IS_X86) {
        struct pt_regs___x86 *r = registers;
        into[0] = r->di, into[1] = r->si, into[2] = r->dx, into[3] = r->r10;
        asm volatile("" ::: "memory"); /* or the compiler shares loads between the branches */
    } else {
        struct pt_regs___arm *r = registers;
        into[0] = r->orig_x0, into[1] = r->regs[1], into[2] = r->regs[2], into[3] = r->regs[3];
    }
}

INLINE int in_32_bit_call(struct task_struct *task) {
    if (IS_X86) return task->thread_info.status & 2; /* TS_COMPAT */
    return task->thread_info.flags >> 22 & 1;        /* TIF_32BIT */
}

#define O_APPEND 02000
#define O_DSYNC 010000 /* part of O_SYNC too */
#define O_DIRECT (IS_X86 ? 040000 : 0200000)

INLINE int is_direct(struct file *file) { return READ(file->f_flags) & O_DIRECT; }

INLINE u64 device_bytes_read(struct task_struct *task) { return HAS(task->ioac.read_bytes) ? task->ioac.read_bytes : 0; }

/* bpf_perf_event_data.addr follows the machine's registers. */
INLINE u64 fault_address(void *context) {
    u64 address;
    if (IS_X86) asm volatile("%0 = *(u64 *)(%1 + 176)" : "=r"(address) : "r"(context));
    else asm volatile("%0 = *(u64 *)(%1 + 280)" : "=r"(address) : "r"(context));
    return address;
}
