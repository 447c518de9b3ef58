/* Under --waits, each row and each event ends with its nanoseconds for each cause. */
#pragma once
#include "../state.h"

/* The next two are SUMS_WITH_WAITS and EVENT_WITH_WAITS in ioprofile/aggregate/frames.py. */
struct sums_with_waits {
	struct sums sums;
	u64 waits[WAITS];
};

struct event_with_waits {
	u64 sent[SENT_EVENT_BYTES / sizeof(u64)];
	u64 waits[WAITS];
};

/* These take the place of even_rows and odd_rows. Python sets their size. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct key);
	__type(value, struct sums_with_waits);
} even_wait_rows SEC(".maps"), odd_wait_rows SEC(".maps");

/* Adds an event's time to the sums of its causes. The splits are the current thread's. */
static __always_inline void add_waits(u64 *waits, const struct event *event, enum row_access access)
{
	u64 wait = event->wait;

	barrier_var(wait);
	if (wait < WAITS) {
		add_to(&waits[wait], event->nanoseconds, access);
		return;
	}
	struct thread *thread = bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, 0);
	if (!thread || !event->nanoseconds)
		return;
	struct split *split = wait == SPLIT_OF_CALL ? &thread->waits.call : &thread->fault_split;
	/* The two files of a copy have half of its time each. */
	u32 halved = event->nanoseconds != split->whole;
	for (u32 cause = 0; cause < WAITS; cause++)
		add_to(&waits[cause], split->by_cause[cause] >> halved, access);
}

/* Returns false if the ring is full. */
static __always_inline bool send_event_with_waits(const struct event *event)
{
	struct event_with_waits *out = bpf_ringbuf_reserve(&events, sizeof(*out), 0);
	if (!out)
		return false;
	__builtin_memcpy(out->sent, event, SENT_EVENT_BYTES);
	__builtin_memset(out->waits, 0, sizeof(out->waits));
	add_waits(out->waits, event, OWN_ROW);
	bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);
	return true;
}
