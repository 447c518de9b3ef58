/* What the program for calls and the program for devices both use. */
#pragma once
#include "kernel.h"

#define TITLE_SIZE 192

/* These are the words "postgres" and "postmast", as they lie in memory. */
#define POSTGRES 0x7365726774736f70ull
#define POSTMASTER 0x7473616d74736f70ull

static __always_inline u64 hash_word(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9E3779B97F4A7C15ull;
	return hash ^ (hash >> 29);
}

/*
 * This is the condition of a loop that has a constant bound for the verifier's sake. A new compiler
 * would merge the two comparisons into one that an old verifier cannot follow.
 */
static __always_inline bool within(s64 index, s64 count, s64 bound)
{
	if (index >= bound)
		return false;
	barrier_var(count);
	return index < count;
}

#define MAX_PID_LEVELS 8

static __always_inline u32 pid_in_namespace(struct pid *pid, u32 namespace)
{
	void *numbers = (void *)pid + bpf_core_field_offset(pid->numbers);
	u32 level = BPF_CORE_READ(pid, level);

	for (s64 i = 0; within(i, level + 1, MAX_PID_LEVELS); i++) {
		struct upid *upid = numbers + i * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(upid, ns, ns.inum) == namespace)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

/* The verifier lets a global function take a pointer only once it has become a plain number. */
static __always_inline u64 address_of(const void *pointer)
{
	u64 address = (u64)pointer;

	asm volatile("%0 = -%0; %0 = -%0" : "+r"(address));
	return address;
}
