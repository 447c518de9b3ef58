/* Adds a finished call to its row. */
#pragma once
#include "files.h"

#define DEVICE_UNKNOWN (-1ll)

struct cursor {
    u64 file, next;
};

MAP(cursors, ARRAY, u32, struct cursor, CACHE_SLOTS, 0);

/* Sixteen buckets to each doubling; ioprofile/aggregate/buckets.py is the inverse. */
SEPARATE int bucket_of(u64 value) {
    int shift = 0;
    for (int step = 32; step; step /= 2)
        if (value >> step >= 16) value >>= step, shift += step;
    return 16 * shift + value;
}

INLINE int jumps(const struct event *event) {
    u64 direction = event->key.call & 3, file = event->key.file ^ direction << 8;
    struct cursor *cursor = direction && event->bytes && event->offset >= 0 ? slot_in(&cursors, file) : 0;
    if (!cursor) return 0;
    int jumped = cursor->file == file && cursor->next != event->offset;
    *cursor = (struct cursor){file, event->offset + event->bytes};
    return jumped;
}

INLINE void set_result(struct event *event, int moves_bytes, s64 result) {
    event->key.error = result < 0 && result > -4096 ? -result : 0;
    event->bytes = moves_bytes && result > 0 ? result : 0;
}

/* Only on_exit writes its own rows, and their key names a thread or a CPU: so it is spared the cost of atomics. */
enum writers { OWN_ROW, SHARED_ROW };
#define ADD_AS(writers, place, amount) (writers == OWN_ROW ? (void)((place) += (amount)) : (void)ADD(place, amount))

static struct sums no_sums SEC(".data"); /* not on the stack: Linux 6.1 is strict about its 512 bytes */

INLINE struct sums *row_in(void *rows, const struct key *key) {
    struct sums *sums = map_lookup(rows, key);
    if (sums) return sums;
    map_update(rows, key, &no_sums, ONLY_IF_NEW);
    ADD(shared.rows_made, 1);
    return map_lookup(rows, key);
}

/* Spoils the event's key. */
INLINE void charge(struct event *event, s64 device_bytes, enum writers writers) {
    if (event->key.file == UNWANTED_FILE) return;
    if (event->nanoseconds >= config.events_from && ring_output(&events, event, sizeof *event, NO_WAKEUP)) ADD(shared.lost, 1);
    struct key *key = &event->key;
    if (!config.threads || !key->pid) key->pid = 0, key->tid = 2 * current_cpu() + writers;
    key->latency = config.histograms ? bucket_of(event->nanoseconds) : -1;
    key->size = config.histograms ? bucket_of(event->bytes) : -1;
    /* The kernel inlines a lookup only if that call always names the same map. */
    struct sums *sums = *(volatile u32 *)&shared.drains & 1 ? row_in(&odd_rows, key) : row_in(&even_rows, key);
    if (!sums) return (void)ADD(shared.lost, 1);
    ADD_AS(writers, sums->count, 1);
    ADD_AS(writers, sums->bytes, event->bytes);
    ADD_AS(writers, sums->nanoseconds, event->nanoseconds);
    if (device_bytes > 0) ADD_AS(writers, sums->device_bytes, device_bytes);
    if (device_bytes < 0) ADD_AS(writers, sums->device_unknown, 1);
    if (jumps(event)) ADD_AS(writers, sums->jumps, 1);
}

INLINE struct event event_of(const struct thread *thread, u16 call, u64 file) {
    return (struct event){{file, thread->stack, thread->pid, thread->tid, call}, .fd = -1, .offset = -1, .requested = -1};
}
