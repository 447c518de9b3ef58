/* Adds a finished call to its row. */
#pragma once
#include "files.h"
#include "waits/rows.h"

#define DEVICE_UNKNOWN (-1ll)

/* This is where the last read or write of a file ended. */
struct cursor {
	u64 file;
	u64 next;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, CACHE_SLOTS);
	__type(key, u32);
	__type(value, struct cursor);
} cursors SEC(".maps");

/* This is not on the stack, because Linux 6.1 is strict about the 512 bytes of it. */
static struct sums_with_waits zero_sums SEC(".data");

/*
 * There are sixteen buckets to each doubling. ioprofile/aggregate/buckets.py has the inverse. The
 * search has no branch, since a processor cannot predict how long a call took.
 */
static __always_inline int bucket_of(u64 value)
{
	u64 shift = 0;

	for (int step = 32; step; step /= 2) {
		u64 is_larger = 15 - (value >> step);

		barrier_var(is_larger);
		is_larger >>= 63;
		barrier_var(is_larger);
		value >>= is_larger * step;
		shift += is_larger * step;
	}
	return 16 * shift + value;
}

/* Moves the file's cursor, and returns whether the call began somewhere else. */
static __always_inline bool advance_cursor(const struct event *event)
{
	u64 direction = event->key.call & DIRECTION_MASK;
	u64 file = event->key.file ^ (direction << 8);
	struct cursor *cursor;
	bool jumped;

	if (!direction || !event->bytes || event->offset < 0)
		return false;
	cursor = cache_slot(&cursors, file);
	if (!cursor)
		return false;
	jumped = cursor->file == file && cursor->next != event->offset;
	cursor->file = file;
	cursor->next = event->offset + event->bytes;
	return jumped;
}

static __always_inline void init_event(struct event *event, const struct thread *thread, u16 code,
				       u64 file)
{
	*event = (struct event){
		.key.file = file,
		.key.stack = thread->stack,
		.key.pid = thread->pid,
		.key.tid = thread->tid,
		.key.call = code,
		.fd = -1,
		.offset = -1,
		.requested = -1,
	};
	/* No PID needs the top byte, so the two halves of the tag travel there. */
	if (thread->pid) {
		event->key.pid |= (u32)(thread->command_tag >> 8) << 24;
		event->key.tid |= (u32)(thread->command_tag & 0xff) << 24;
	}
}

static __always_inline void set_result(struct event *event, bool moves_bytes, s64 result)
{
	if (result < 0 && result >= -MAX_ERRNO)
		event->key.error = -result;
	if (moves_bytes && result > 0)
		event->bytes = result;
}

static __always_inline struct sums *lookup_or_init_row(void *rows, const struct key *key)
{
	struct sums *sums = bpf_map_lookup_elem(rows, key);

	if (sums)
		return sums;
	bpf_map_update_elem(rows, key, &zero_sums, BPF_NOEXIST);
	__sync_fetch_and_add(&shared.rows_made, 1);
	return bpf_map_lookup_elem(rows, key);
}

/* The kernel inlines a lookup only if that call always names the same map. */
static __always_inline struct sums *row_of(const struct key *key)
{
	bool is_odd = READ_ONCE(shared.drains) & 1;

	if (config.waits && is_odd)
		return lookup_or_init_row(&odd_wait_rows, key);
	if (config.waits)
		return lookup_or_init_row(&even_wait_rows, key);
	if (is_odd)
		return lookup_or_init_row(&odd_rows, key);
	return lookup_or_init_row(&even_rows, key);
}

/* Returns false if the ring is full. */
static __always_inline bool send_event(struct event *event)
{
	if (config.waits)
		return send_event_with_waits(event);
	return !bpf_ringbuf_output(&events, event, SENT_EVENT_BYTES, BPF_RB_NO_WAKEUP);
}

/* This overwrites parts of the event's key. */
static __always_inline void charge(struct event *event, s64 device_bytes, enum row_access access)
{
	struct key *key = &event->key;
	struct sums *sums;

	if (key->file == UNWANTED_FILE)
		return;
	if (event->nanoseconds >= config.events_from && !send_event(event))
		__sync_fetch_and_add(&shared.lost, 1);

	if (!config.threads || !key->pid) {
		key->pid = 0;
		key->tid = 2 * bpf_get_smp_processor_id() + access;
	}
	key->latency = -1;
	key->size = -1;
	if (config.histograms) {
		key->latency = bucket_of(event->nanoseconds);
		key->size = bucket_of(event->bytes);
	}

	sums = row_of(key);
	if (!sums) {
		__sync_fetch_and_add(&shared.lost, 1);
		return;
	}

	add_to(&sums->count, 1, access);
	add_to(&sums->bytes, event->bytes, access);
	add_to(&sums->nanoseconds, event->nanoseconds, access);
	if (config.waits)
		add_waits(((struct sums_with_waits *)sums)->waits, event, access);
	if (device_bytes > 0)
		add_to(&sums->device_bytes, device_bytes, access);
	if (device_bytes < 0)
		add_to(&sums->device_unknown, 1, access);
	if (advance_cursor(event))
		add_to(&sums->jumps, 1, access);
}

/*
 * A copy has a row for each of its two files, and this charges the destination's. The time is spent
 * only once. A file bears it rather than a socket, and two of a kind share it.
 */
static __always_inline void charge_destination(struct event *source, u64 file, s32 fd,
					       enum row_access access)
{
	struct event destination = *source;

	destination.key.file = file;
	destination.key.call |= DIRECTION_WRITE;
	destination.fd = fd;
	if ((source->key.file & FILE_IS_STORAGE) == (file & FILE_IS_STORAGE))
		destination.nanoseconds >>= 1;
	else if (source->key.file & FILE_IS_STORAGE)
		destination.nanoseconds = 0;
	source->nanoseconds -= destination.nanoseconds;
	source->key.call |= DIRECTION_READ;
	charge(&destination, DEVICE_UNKNOWN, access);
}
