/* Adds each call to the row of its keys. */
#include <inttypes.h>
#include <stdio.h>

#include "scanner.h"

/* Sixteen buckets to each doubling; ioprofile/aggregate/buckets.py is the inverse. */
static int16_t bucket_of(int64_t value, bool coarse) {
    if (coarse && value > 0) value = INT64_C(1) << (63 - __builtin_clzll(value));
    if (value < 32) return value;
    int shift = 59 - __builtin_clzll(value);
    return 16 * shift + (value >> shift);
}

static inline bool same_key(const Key *a, const Key *b) {
    return a->name == b->name && a->call == b->call && a->error == b->error && a->tid == b->tid && a->latency == b->latency &&
           a->pid == b->pid && a->size == b->size && a->interval == b->interval && a->direction == b->direction &&
           a->command == b->command;
}

/*
 * An entry of the index has a row's number plus one, under a few bits of the row's hash. With
 * millions of rows each look at one misses the cache, and those bits spare most of the looks.
 */
#define ROW_BITS ((UINT32_C(1) << 26) - 1)

static inline uint32_t tag_of(uint64_t hash) { return hash >> 32 & ~ROW_BITS; }

/*
 * Files are numbered as they come, so the like rows of sixteen files in a row share a line of the
 * cache. A search therefore steps over a whole line, and not through its neighbours.
 */
#define NEIGHBOUR_BITS 4
#define SEARCH_STEP ((1 << NEIGHBOUR_BITS) + 1)

static inline uint64_t hash_of(const Key *key) {
    /* Field by field: wider loads would wait for the narrow stores that have just made the key. */
    uint64_t hash = mix((uint64_t)(key->name >> NEIGHBOUR_BITS) << 32 ^ (uint64_t)key->error << 16 ^ key->call << 2 ^ key->direction, 0);
    hash = mix(hash, (uint64_t)key->tid << 32 ^ (uint64_t)key->interval << 20 ^ (uint64_t)key->latency << 10 ^ key->size);
    uint64_t neighbour = key->name & ((1 << NEIGHBOUR_BITS) - 1);
    return hash ^ neighbour ^ neighbour << (64 - NEIGHBOUR_BITS);
}

static inline Row *row_at(const Fold *fold, uint32_t entry) { return (Row *)fold->rows.data + (entry & ROW_BITS) - 1; }

static inline uint32_t *index_slot(const Fold *fold, const Key *key, uint64_t hash) {
    for (uint64_t place = hash;; place += SEARCH_STEP) {
        uint32_t *slot = &fold->index[place & (fold->capacity - 1)];
        if (!*slot || ((*slot & ~ROW_BITS) == tag_of(hash) && same_key(&row_at(fold, *slot)->key, key))) return slot;
    }
}

static void grow_index(Heap *heap, Fold *fold, size_t count) {
    if (count > ROW_BITS / 2) longjmp(heap->on_failure, 1);
    heap_give(heap, fold->index);
    fold->capacity = fold->capacity ? 2 * fold->capacity : 256;
    fold->index = heap_take(heap, fold->capacity * sizeof(uint32_t));
    for (size_t number = 1; number <= count; number++) {
        const Key *key = &row_at(fold, number)->key;
        uint64_t hash = hash_of(key);
        *index_slot(fold, key, hash) = tag_of(hash) | number;
    }
}

static Row *row_for(Heap *heap, Fold *fold, const Key *key) {
    size_t count = fold->rows.length / sizeof(Row);
    if (2 * count >= fold->capacity) grow_index(heap, fold, count);
    uint64_t hash = hash_of(key);
    uint32_t *slot = index_slot(fold, key, hash);
    if (!*slot) {
        buffer_add(heap, &fold->rows, &(Row){.key = *key}, sizeof(Row));
        *slot = tag_of(hash) | (count + 1);
    }
    return row_at(fold, *slot);
}

int32_t name_id(Scanner *s, Name *name, Hint hint) {
    if (name->id == NOT_ASKED) name->id = s->identify(s, name_spelled(&s->names, name), hint);
    return name->id;
}

static Name *name_for_unknown(Scanner *s, int64_t fd) {
    char label[32] = "fd:?";
    if (fd >= 0) snprintf(label, sizeof label, "fd:%" PRId64, fd);
    return name_label(&s->names, (Text){label, label + strlen(label)}, HINT_UNKNOWN);
}

static bool jumps(Name *name, const Charge *charge) {
    if (!charge->direction || !charge->bytes) return false;
    int64_t *expected = &name->next_offset[charge->direction == WRITING], offset = charge->offset;
    if (offset == UNKNOWN) {
        offset = name->sought == UNKNOWN ? *expected : name->sought;
        name->sought = UNKNOWN;
    }
    bool jumped = *expected != UNKNOWN && offset != *expected;
    if (offset == UNKNOWN || __builtin_add_overflow(offset, charge->bytes, expected)) *expected = UNKNOWN;
    return jumped;
}

Charge charge_of(const Task *task, const Call *call, const Ending *ending) {
    return (Charge){
        .start = task->pending.start,
        .duration = ending->duration,
        .bytes = call->moves_bytes && ending->value > 0 ? ending->value : 0,
        .fd = task->pending.fd,
        .offset = UNKNOWN,
        .requested = UNKNOWN,
        .pid = task->pid,
        .tid = task->tid,
        .direction = call->direction,
    };
}

static int32_t interval_of(int64_t start, bool coarse) {
    int32_t second = start / NANOSECONDS & INT32_MAX;
    int spare_bits = coarse && second >= 512 ? 23 - __builtin_clz(second) : 0;
    return second >> spare_bits << spare_bits;
}

static void add_to(Scanner *s, Fold *fold, const Charge *charge, Name *name, bool jumped) {
    if (fold->detail & ONLY_TRANSFERS && !charge->direction) return;
    Key key = {charge->name, charge->error, UNKNOWN, UNKNOWN, UNKNOWN, charge->call, charge->direction, UNKNOWN, UNKNOWN, UNKNOWN};
    bool coarse = fold->detail & COARSE;
    if (fold->detail & ANY_FILE) key.name = UNKNOWN;
    if (fold->detail & KEEP_THREADS) key.pid = charge->pid, key.tid = charge->tid;
    if (fold->detail & KEEP_COMMANDS) key.command = thread_command(s, charge->pid);
    if (fold->detail & KEEP_INTERVALS && charge->start != UNKNOWN) key.interval = interval_of(charge->start, coarse);
    if (fold->detail & KEEP_LATENCIES) key.latency = bucket_of(charge->duration, coarse);
    if (fold->detail & KEEP_SIZES) key.size = bucket_of(charge->bytes, coarse);

    /* A file's next call is often like its last, and then the row needs no search. */
    Row *rows = (Row *)fold->rows.data, *row;
    if (name->last_row * sizeof(Row) < fold->rows.length && same_key(&rows[name->last_row].key, &key)) {
        row = &rows[name->last_row];
    } else {
        row = row_for(&s->heap, fold, &key);
        if (fold == s->folds) name->last_row = row - (Row *)fold->rows.data;
    }
    row->count++;
    row->bytes += charge->bytes;
    if (charge->duration == UNKNOWN) row->untimed++;
    else row->nanoseconds += charge->duration;
    row->jumps += jumped;
}

static void add_left_out(Scanner *s, const Charge *charge, const Call *call, Name *name) {
    if (!call->is_left_out || charge->duration == UNKNOWN) return;
    bool is_wanted = !(s->options & FILTERS_PATHS) || (name && name_id(s, name, name->hint) != UNKNOWN);
    if (is_wanted) s->left_out[call->index] += charge->duration;
}

void fold_charge(Scanner *s, Charge *charge, const Call *call, Name *name, Text error) {
    if (charge->start != UNKNOWN) {
        charge->start = charge->start > s->count.first_time ? charge->start - s->count.first_time : 0;
        if (charge->start < s->since || charge->start >= s->until) return;
    }
    if (!call->is_row) return add_left_out(s, charge, call, name);
    if (!name) name = call->makes;
    if (!name) s->count.without_file += !equals(error, TEXT("EBADF"));
    if (!(name && name->is_path) && !(s->options & KEEP_ALL_FDS)) return;
    if (!name) name = name_for_unknown(s, charge->fd);
    charge->name = name_id(s, name, name->hint);
    if (charge->name == UNKNOWN) return;
    charge->call = call->index;
    charge->error = length_of(error) ? name_id(s, name_child(&s->names, s->names.errors, error), HINT_ERRNO) : UNKNOWN;

    bool jumped = s->options & KEEP_JUMPS && jumps(name, charge);
    for (size_t i = 0; i < s->fold_count; i++) add_to(s, &s->folds[i], charge, name, jumped);
    if (s->options & KEEP_EVENTS) buffer_add(&s->heap, &s->events, charge, sizeof *charge);
}
