/*
 * Recognises a kernel stack that was judged before. On x86 a walk costs microseconds, because each
 * frame takes a search of the unwinder's tables. But a function's frame has a fixed size, so a
 * stack that holds the same return addresses in the same places would give the same walk.
 */
#pragma once
#include "../common.h"
#include "causes.h"

#define STACK_SETS 8
#define STACKS_IN_SET 8
#define MAX_KNOWN_FRAMES 31
/* The first frames of a walk are the tracer's own, and lie below the hook's arguments. */
#define TRACER_FRAMES 3
#define KERNEL_STACK_BYTES (16 << 10)
#define MAX_SEARCHED_WORDS 512
/* A search costs about as much as a walk, and some stacks can never be learned. */
#define WALKS_PER_SEARCH 16
#define PLACE_BITS 16

struct known_stack {
	u16 rules;
	u16 call;
	u32 depth;
	/* Each is a return address, shifted up, and its distance from the hook's arguments. */
	u64 frames[MAX_KNOWN_FRAMES];
};

struct stack_set {
	u32 last_found;
	u32 oldest;
	u32 walks;
	struct known_stack stacks[STACKS_IN_SET];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, STACK_SETS);
	__type(key, u32);
	__type(value, struct stack_set);
} known_stacks SEC(".maps");

/* This is a search of the stack's words for the frames of a walk. */
struct search {
	u32 wanted;
	u32 is_ambiguous;
	struct known_stack found;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct search);
} stack_searches SEC(".maps");

__noinline int is_on_stack(const struct known_stack *known, u64 base, u32 call)
{
	if (!known || known->call != call)
		return false;
	for (s64 i = 0; within(i, known->depth, MAX_KNOWN_FRAMES); i++) {
		u64 place = known->frames[i] % (1 << PLACE_BITS);

		if ((read_word((void *)base + place) << PLACE_BITS | place) != known->frames[i])
			return false;
	}
	return known->depth != 0;
}

/*
 * Takes the next word of the stack. An earlier call may have left a copy of a return address in an
 * unused word. If that was taken for the frame, the real one follows before any later frame does.
 */
__noinline int search_word(struct search *search, const struct kernel_stack *walk, u64 base,
			   u64 place)
{
	u64 word = read_word((void *)base + place);

	if (!search || !walk)
		return 0;
	u64 depth = search->found.depth;
	barrier_var(depth);
	if (depth >= MAX_KNOWN_FRAMES)
		return 0;
	if (depth < search->wanted && word == walk->frames[TRACER_FRAMES + depth]) {
		search->found.frames[depth] = word << PLACE_BITS | place;
		search->found.depth++;
	} else if (depth && word == walk->frames[TRACER_FRAMES + depth - 1]) {
		search->is_ambiguous = true;
	}
	return 0;
}

/* Remembers the stack that was just walked, if each of its frames has one certain place. */
__noinline int learn_stack(struct stack_set *set, u64 base, s64 bytes, u32 rules, u32 call)
{
	u32 zero = 0, reader = AT_SWITCH;
	struct search *search = bpf_map_lookup_elem(&stack_searches, &zero);
	struct kernel_stack *walk = bpf_map_lookup_elem(&kernel_stacks, &reader);
	s64 words = (KERNEL_STACK_BYTES - base % KERNEL_STACK_BYTES) / sizeof(u64);
	/* The last frame is the kernel's entry code, which is a random distance from the others. */
	u64 wanted = bytes / sizeof(u64) - TRACER_FRAMES - 1;

	if (!set || !search || !walk || wanted >= MAX_KNOWN_FRAMES || words > MAX_SEARCHED_WORDS)
		return 0;
	search->wanted = wanted;
	search->is_ambiguous = false;
	search->found.rules = rules;
	search->found.call = call;
	search->found.depth = 0;
	for (s64 i = 0; within(i, words, MAX_SEARCHED_WORDS); i++)
		search_word(search, walk, base, i * sizeof(u64));
	if (search->found.depth == wanted && !search->is_ambiguous)
		set->stacks[set->oldest++ % STACKS_IN_SET] = search->found;
	return 0;
}

static __always_inline struct known_stack *recognise_stack(struct stack_set *set, u64 base,
							   u32 call)
{
	for (u32 i = 0; i < STACKS_IN_SET; i++) {
		u32 index = (set->last_found + i) % STACKS_IN_SET;

		if (is_on_stack(&set->stacks[index], base, call)) {
			set->last_found = index;
			return &set->stacks[index];
		}
	}
	return NULL;
}

/*
 * Returns the bits of the rules that match the stack of the task that is leaving the CPU. `call` is
 * the number of its system call. Without it, the stack of a page fault could be taken for that of a
 * fault within a call, which has the same frames and then more.
 */
static __always_inline u32 rules_at_switch(void *ctx, u32 call)
{
	u32 reader = AT_SWITCH, which = (hash_word(0, call) >> 32) % STACK_SETS;
	struct stack_set *set = bpf_map_lookup_elem(&known_stacks, &which);
	/* The hook's arguments are an array on the kernel's stack. */
	u64 base = address_of(ctx);

	if (!set)
		return 0;
	/* Arm has frame pointers, so its walks are cheap, and it may sign its return addresses. */
	struct known_stack *known = IS_X86 ? recognise_stack(set, base, call) : NULL;
	if (known)
		return known->rules;
	struct kernel_stack *walk = bpf_map_lookup_elem(&kernel_stacks, &reader);
	if (!walk)
		return 0;
	long bytes = bpf_get_stack(ctx, walk, sizeof(*walk), 0);
	u32 rules = rules_in_stack(reader, bytes);
	if (IS_X86 && set->walks++ % WALKS_PER_SEARCH == 0)
		learn_stack(set, base, bytes, rules, call);
	return rules;
}
