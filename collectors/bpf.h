/*
 * The parts of linux/bpf.h, bpf_helpers.h and bpf_core_read.h that the programs use, under the
 * same names. Declaring them here lets the package build where libbpf's headers are missing.
 */
#pragma once

typedef unsigned char u8;
typedef signed char s8;
typedef unsigned short u16;
typedef short s16;
typedef unsigned int u32;
typedef int s32;
typedef unsigned long long u64;
typedef long long s64;
typedef _Bool bool;

#define true 1
#define false 0
#define NULL ((void *)0)

/*
 * ioprofile/collectors/ebpf/builds.py chooses among three builds, since a kernel or a libbpf may
 * refuse a whole object for a feature that is only in dead code. The one for libbpf 0 has no
 * callbacks, which serve only features of Linux 5.17 and later. The one that casts needs Linux 6.2.
 */
#ifndef FOR_LIBBPF_0
#define FOR_LIBBPF_0 0
#endif
#ifndef READS_BY_CAST
#define READS_BY_CAST 0
#endif

#define SEC(name) __attribute__((section(name), used))
#define __always_inline inline __attribute__((always_inline))
#define __ksym __attribute__((section(".ksyms")))

/*
 * The verifier checks a global function once, and not once for each way of reaching it. On old
 * kernels such a function can take only numbers, so some of ours take addresses as u64.
 */
#define __noinline __attribute__((noinline))

#define barrier() asm volatile("" ::: "memory")
/* This keeps the compiler from moving a bounds check to where the verifier cannot see it. */
#define barrier_var(var) asm volatile("" : "+r"(var))
#define READ_ONCE(var) (*(volatile __typeof__(var) *)&(var))

#define __uint(name, value) int (*name)[value]
#define __type(name, type) __typeof__(type) *name

enum bpf_map_type {
	BPF_MAP_TYPE_HASH = 1,
	BPF_MAP_TYPE_ARRAY = 2,
	BPF_MAP_TYPE_PERCPU_ARRAY = 6,
	BPF_MAP_TYPE_CGROUP_ARRAY = 8,
	BPF_MAP_TYPE_LRU_HASH = 9,
	BPF_MAP_TYPE_RINGBUF = 27,
	BPF_MAP_TYPE_TASK_STORAGE = 29,
};

#define BPF_ANY 0
#define BPF_NOEXIST 1
#define BPF_F_NO_PREALLOC 1
#define BPF_F_USER_STACK 256
#define BPF_LOCAL_STORAGE_GET_F_CREATE 1
#define BPF_RB_NO_WAKEUP 1

struct seq_file;
struct task_struct;

static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const bpf_map_update_elem)(void *map, const void *key, const void *value,
					 u64 flags) = (void *)2;
static long (*const bpf_map_delete_elem)(void *map, const void *key) = (void *)3;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static u32 (*const bpf_get_smp_processor_id)(void) = (void *)8;
static long (*const bpf_current_task_under_cgroup)(void *map, u32 index) = (void *)37;
static long (*const bpf_get_stack)(void *ctx, void *buf, u32 size, u64 flags) = (void *)67;
static long (*const bpf_probe_read_user)(void *dst, u32 size, const void *src) = (void *)112;
static long (*const bpf_probe_read_kernel)(void *dst, u32 size, const void *src) = (void *)113;
static long (*const bpf_probe_read_user_str)(void *dst, u32 size, const void *src) = (void *)114;
static long (*const bpf_probe_read_kernel_str)(void *dst, u32 size, const void *src) = (void *)115;
static long (*const bpf_seq_write)(struct seq_file *seq, const void *data, u32 size) = (void *)127;
static long (*const bpf_ringbuf_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static void *(*const bpf_ringbuf_reserve)(void *ring, u64 size, u64 flags) = (void *)131;
static void (*const bpf_ringbuf_submit)(void *data, u64 flags) = (void *)132;
static long (*const bpf_get_task_stack)(struct task_struct *task, void *buf, u32 size,
					u64 flags) = (void *)141;
static void *(*const bpf_task_storage_get)(void *map, struct task_struct *task, void *value,
					   u64 flags) = (void *)156;
static struct task_struct *(*const bpf_get_current_task_btf)(void) = (void *)158;
static long (*const bpf_for_each_map_elem)(void *map, void *callback, void *callback_ctx,
					   u64 flags) = (void *)164;
static long (*const bpf_task_pt_regs)(struct task_struct *task) = (void *)175;
static long (*const bpf_find_vma)(struct task_struct *task, u64 address, void *callback,
				  void *callback_ctx, u64 flags) = (void *)180;

#define bpf_core_field_offset(field) __builtin_preserve_field_info(field, 0)
#define bpf_core_field_exists(field) __builtin_preserve_field_info(field, 2)
#define bpf_core_enum_value_exists(type, value) \
	__builtin_preserve_enum_value(*(__typeof__(type) *)value, 0)
#define bpf_core_enum_value(type, value) \
	__builtin_preserve_enum_value(*(__typeof__(type) *)value, 1)
#define bpf_core_type_size(type) __builtin_preserve_type_info(*(__typeof__(type) *)0, 1)
#define bpf_core_type_id_kernel(type) __builtin_btf_type_id(*(__typeof__(type) *)0, 1)

/* READ_KERNEL gives the number or pointer at an address, or zero if it cannot be read. */
#if READS_BY_CAST
extern void *bpf_rdonly_cast(const void *address, u32 btf_id) __ksym;

/* Any struct that starts with a 64-bit number would do. */
struct timespec64 {
	u64 tv_sec;
};

/* The verifier turns the cast into a plain load, which costs far less than a helper does. */
#define READ_KERNEL(address)                                  \
	(*(volatile __typeof__(*(address)) *)bpf_rdonly_cast( \
		(address), bpf_core_type_id_kernel(struct timespec64)))
#else
#define READ_KERNEL(address)                                                   \
	({                                                                     \
		__typeof__((void)0, *(address)) ___value;                      \
		bpf_probe_read_kernel(&___value, sizeof(___value), (address)); \
		___value;                                                      \
	})
#endif

/* BPF_CORE_READ(a, b, c) is a->b->c, for up to three fields. It gives zero if a read fails. */
#define BPF_CORE_READ(src, ...) \
	___pick(__VA_ARGS__, ___read3, ___read2, ___read1, )(src, __VA_ARGS__)
#define ___pick(a, b, c, macro, ...) macro
#define ___read3(src, a, b, c) ___read1(___read2(src, a, b), c)
#define ___read2(src, a, b) ___read1(___read1(src, a), b)
#define ___read1(src, a) READ_KERNEL(&(src)->a)
