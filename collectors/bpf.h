/* The little of the BPF ABI that the programs use, so that building needs no headers. */
#pragma once

typedef unsigned char u8;
typedef signed char s8;
typedef unsigned short u16;
typedef short s16;
typedef unsigned int u32;
typedef int s32;
typedef unsigned long long u64;
typedef long long s64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
/* The verifier checks such a function once, not for each way of reaching it. It takes only numbers. */
#define SEPARATE __attribute__((noinline))
#define OPAQUE(value) asm volatile("" : "+r"(value)) /* keeps a bounds check where the verifier can see it */
/* A new compiler would merge the two bounds into one that an old verifier cannot follow. */
#define COUNT_UP(i, count, most) for (s64 i = 0; i < (most) && i < ({ s64 count_ = (count); OPAQUE(count_); count_; }); i++)
#define ADD(place, amount) __sync_fetch_and_add(&(place), amount)

enum { HASH = 1, ARRAY = 2, PER_CPU_ARRAY = 6, CGROUP_ARRAY = 8, RING = 27, TASK_STORAGE = 29 };
enum { ONLY_IF_NEW = 1, NO_PREALLOCATION = 1, CREATE = 1, NO_WAKEUP = 1, USER_STACK = 256 };

#define MAP(name, kind, key_type, value_type, entries, flags) \
    struct {                                                  \
        int (*type)[kind], (*max_entries)[entries], (*map_flags)[flags]; \
        key_type *key;                                        \
        value_type *value;                                    \
    } name SEC(".maps")
#define RING_MAP(name, bytes) struct { int (*type)[RING], (*max_entries)[bytes]; } name SEC(".maps")

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const map_delete)(void *map, const void *key) = (void *)3;
static u64 (*const now)(void) = (void *)5;
static u32 (*const current_cpu)(void) = (void *)8;
static long (*const under_cgroup)(void *map, u32 index) = (void *)37;
static long (*const get_stack)(void *context, void *into, u32 size, u64 flags) = (void *)67;
static long (*const read_user)(void *into, u32 size, const void *from) = (void *)112;
static long (*const read_kernel)(void *into, u32 size, const void *from) = (void *)113;
static long (*const read_user_string)(void *into, u32 size, const void *from) = (void *)114;
static long (*const read_kernel_string)(void *into, u32 size, const void *from) = (void *)115;
static long (*const ring_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static void *(*const task_storage)(void *map, void *task, void *value, u64 flags) = (void *)156;
static struct task_struct *(*const current_task)(void) = (void *)158;
static long (*const find_vma)(void *task, u64 address, void *callback, void *context, u64 flags) = (void *)180;

/* For pointers that the verifier knows only as numbers. Gives zero if the read fails. */
#define READ(place)                                  \
    ({                                               \
        __typeof__(place) value_;                    \
        read_kernel(&value_, sizeof value_, &(place)); \
        value_;                                      \
    })
#define HAS(field) __builtin_preserve_field_info(field, 2)
#define OFFSET_OF(field) __builtin_preserve_field_info(field, 0)

INLINE u64 mix(u64 hash, u64 word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ull;
    return hash ^ (hash >> 29);
}
