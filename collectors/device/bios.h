/* Follows each bio from its submission until it completes, which is when the kernel counts it too.
 */
#pragma once
#include "owners.h"

#define BIOS (1 << 16)
#define SLAB_PAGE 4096
#define SMALLEST_BIO 128
/* This is as many pages as there are in the largest usual request. */
#define MAX_BIOS_IN_REQUEST 1024

struct open_bio {
	u64 address;
	struct key key;
	/* This is 0 once the bio has completed. */
	u64 queued;
	/* This is 0 until the driver takes the request. Only a request's first bio has it. */
	u64 issued;
	u32 bytes;
	/* The device takes bios, so the bio counts as a whole when it completes. */
	u32 counts_whole;
	/* This fills the line of the processor's cache. */
	u64 padding;
};

/*
 * A bio's address picks its slot. That takes no call and no lock, unlike a hash map. The map holds
 * only the bios whose slot is in use, and its entries are overwritten rather than deleted.
 */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, BIOS);
	__type(key, u32);
	__type(value, struct open_bio);
} bio_slots SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, BIOS / 2);
	__type(key, u64);
	__type(value, struct open_bio);
} crowded_bios SEC(".maps");

/* LVM and md pass down a clone, which shares its vectors with the bio that the file system made. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, BIOS / 4);
	__type(key, u64);
	__type(value, struct key);
} owners_by_vectors SEC(".maps");

/* Bios that ask for a flush share one request, which is not linked to them. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1024);
	__type(key, u64);
	__type(value, u64);
} flush_issued SEC(".maps");

/* Bios of one page get neighbouring slots, so that few pages of slots are in use at a time. */
static __always_inline struct open_bio *slot_of(u64 address)
{
	u32 slot = ((hash_word(0, address / SLAB_PAGE) >> 32) + address / SMALLEST_BIO) % BIOS;

	return bpf_map_lookup_elem(&bio_slots, &slot);
}

static __always_inline struct open_bio *find_open_bio(u64 address)
{
	struct open_bio *open = slot_of(address);

	if (!open || open->address != address)
		open = bpf_map_lookup_elem(&crowded_bios, &address);
	if (!open || !open->queued)
		return NULL;
	return open;
}

static __always_inline void save_open_bio(u64 address, struct open_bio *open)
{
	struct open_bio *slot = slot_of(address);

	open->address = address;
	if (slot && (slot->address == address || !slot->queued))
		*slot = *open;
	else
		bpf_map_update_elem(&crowded_bios, &address, open, BPF_ANY);
}

static __always_inline void count_written(u64 file, u64 task, u32 device, u64 bytes)
{
	struct key key = {.file = file, .task = task, .device = device, .cause = WRITTEN_BY_CALLS};
	struct sums sums = {.bytes = bytes};

	add_to_row(&key, &sums);
}

static __always_inline bool inherit_owner(struct bio *bio, struct key *key)
{
	u64 vectors = (u64)BPF_CORE_READ(bio, bi_io_vec);
	struct key *owner;

	if (!(shared.flags & DEVICE_IS_ABOVE) || !(BPF_CORE_READ(bio, bi_flags) & BIO_CLONED))
		return false;
	owner = bpf_map_lookup_elem(&owners_by_vectors, &vectors);
	if (!owner || owner->direction != key->direction)
		return false;
	key->file = owner->file;
	key->task = owner->task;
	key->cause = owner->cause;
	return true;
}

static __always_inline int queue_bio(struct bio *typed)
{
	struct device *device = device_of_bio(typed);
	struct open_bio open = {};
	struct key *key = &open.key;
	struct kiocb *kiocb;
	struct bio *bio;

	if (!device)
		return 0;
	bio = (void *)address_of(typed);
	open.bytes = typed->bi_iter.bi_size;
	key->device = device->counted;
	key->direction = direction_of(typed->bi_opf, open.bytes);

	kiocb = direct_kiocb(bio);
	if (kiocb) {
		struct file *file = BPF_CORE_READ(kiocb, ki_filp);

		key->cause = CAUSE_DIRECT;
		key->file = file_id(BPF_CORE_READ(file, f_inode), PROG_QUEUE);
		key->task = submitter_of(key->file, PROG_QUEUE);
		/* No call returns the size of what libaio and io_uring write. */
		if (key->direction == DIRECTION_WRITE && config.counts_written &&
		    BPF_CORE_READ(kiocb, ki_complete))
			count_written(key->file, key->task, key->device, open.bytes);
	} else if (!inherit_owner(bio, key)) {
		find_owner((u64)bio, key, PROG_QUEUE);
	}

	if (device->flags & DEVICE_IS_ABOVE) {
		u64 vectors = (u64)BPF_CORE_READ(bio, bi_io_vec);

		if (vectors)
			bpf_map_update_elem(&owners_by_vectors, &vectors, key, BPF_ANY);
		return 0;
	}
	open.counts_whole = device->flags & DEVICE_TAKES_BIOS;
	open.queued = bpf_ktime_get_ns();
	save_open_bio((u64)bio, &open);
	return 0;
}

/* The first part of a bio that is too large becomes a bio of its own, chained to the rest. */
static __always_inline void split_bio(struct bio *part)
{
	struct open_bio *whole = find_open_bio(address_of(part->bi_private));
	struct open_bio open;

	if (!whole || whole->counts_whole)
		return;
	open = *whole;
	save_open_bio(address_of(part), &open);
}

static __always_inline void issue_request(struct request *request)
{
	struct bio *bio = request->bio;
	struct open_bio *open;

	if ((request->cmd_flags & REQ_OP_MASK) == REQ_OP_FLUSH) {
		u64 queue = (u64)request->q;
		u64 now = bpf_ktime_get_ns();

		bpf_map_update_elem(&flush_issued, &queue, &now, BPF_ANY);
		return;
	}
	open = find_open_bio(address_of(bio));
	if (open)
		open->issued = bpf_ktime_get_ns();
}

/* Charges a bio of a device that has no queue, so that all of its time is the device's. */
__noinline int complete_whole_bio(u64 address)
{
	struct open_bio *open = find_open_bio(address);
	struct sums sums = {.count = 1};

	if (!open || !open->counts_whole)
		return 0;
	sums.bytes = open->bytes;
	sums.device_ns = bpf_ktime_get_ns() - open->queued;
	open->queued = 0;
	return add_to_row(&open->key, &sums);
}

struct completion {
	/* These describe the next bio to charge. */
	u64 bio;
	u64 next;
	u32 bio_bytes;
	u32 bio_flags;
	/* This is the key of the bio before it. */
	struct key previous;
	u64 now;
	u64 issued;
	u32 bytes_left;
	u32 device;
};

static __always_inline bool is_same_owner(const struct key *one, const struct key *other)
{
	return one->file == other->file && one->task == other->task && one->cause == other->cause;
}

/* Names a bio that was submitted before we attached, or that md passed down as it was. */
__noinline int find_late_owner(u64 bio_address, struct key *key)
{
	struct bio *bio = (void *)bio_address;
	struct kiocb *kiocb = direct_kiocb(bio);

	if (!key || inherit_owner(bio, key))
		return 0;
	if (!kiocb)
		return find_owner(bio_address, key, PROG_COMPLETE);
	key->cause = CAUSE_DIRECT;
	key->file = file_id(BPF_CORE_READ(kiocb, ki_filp, f_inode), PROG_COMPLETE);
	key->task = submitter_of(key->file, PROG_COMPLETE);
	return 0;
}

static __always_inline void time_bio(struct completion *done, struct open_bio *open,
				     struct sums *sums)
{
	u64 issued;

	if (open->issued > done->issued)
		done->issued = open->issued;
	issued = done->issued;
	if (issued < open->queued || issued > done->now)
		issued = open->queued;
	sums->queue_ns = issued - open->queued;
	sums->device_ns = done->now - issued;
}

/* Charges one bio of a request, and returns whether another follows. */
__noinline int complete_next_bio(struct completion *done)
{
	struct open_bio *open;
	struct bio *next;
	struct sums sums = {};
	struct key key = {};

	if (!done)
		return false;
	sums.bytes = done->bio_bytes;
	if (sums.bytes > done->bytes_left)
		sums.bytes = done->bytes_left;
	done->bytes_left -= sums.bytes;

	open = find_open_bio(done->bio);
	if (open)
		key = open->key;
	key.device = done->device;
	key.direction = direction_of(done->bio_flags, sums.bytes);
	if (!open) {
		find_late_owner(done->bio, &key);
		sums.untimed = 1;
	} else {
		time_bio(done, open, &sums);
		/* A write that asks for a flush completes twice: with its data, then with none. */
		if (sums.bytes && (done->bio_flags & (REQ_PREFLUSH | REQ_FUA)))
			open->queued = done->now;
		else if (sums.bytes == done->bio_bytes || !sums.bytes)
			open->queued = 0;
	}
	/* Merged bios of one owner are one request. */
	sums.count = !is_same_owner(&key, &done->previous);
	done->previous = key;
	add_to_row(&key, &sums);

	if (!done->next || !done->bytes_left)
		return false;
	next = (void *)done->next;
	done->bio = done->next;
	done->next = (u64)BPF_CORE_READ(next, bi_next);
	done->bio_bytes = BPF_CORE_READ(next, bi_iter.bi_size);
	done->bio_flags = BPF_CORE_READ(next, bi_opf);
	return true;
}

/* NVMe's multipath passes the bios of a device that takes them on to a hidden one with a queue. */
__noinline int complete_passed_bios(u64 address)
{
	for (int i = 0; i < MAX_BIOS_IN_REQUEST && address; i++) {
		complete_whole_bio(address);
		address = (u64)BPF_CORE_READ((struct bio *)address, bi_next);
	}
	return 0;
}

/* Most requests are one bio that we saw submitted. Returns false for any other. */
static __always_inline bool complete_simple_request(struct bio *bio, u32 bytes)
{
	struct open_bio *open = slot_of(address_of(bio));
	struct sums sums = {.count = 1, .bytes = bytes};
	struct key key;

	if (!open || open->address != address_of(bio) || !open->queued || !open->issued)
		return false;
	if (bytes != bio->bi_iter.bi_size || (bio->bi_opf & (REQ_PREFLUSH | REQ_FUA)))
		return false;
	key = open->key;
	sums.queue_ns = open->issued - open->queued;
	sums.device_ns = bpf_ktime_get_ns() - open->issued;
	open->queued = 0;
	charge_row(&key, &sums);
	return true;
}

static __always_inline void complete_request(struct request *request, u32 bytes)
{
	struct completion done = {.bytes_left = bytes, .previous.task = OVERFLOWED};
	struct bio *bio = request->bio;
	struct device *device;

	if (!bio || (request->cmd_flags & REQ_OP_MASK) >= REQ_OP_DRV_IN)
		return;
	device = device_of_bio(bio);
	if (!device || device->flags != DEVICE_IS_COUNTED) {
		if (shared.flags & DEVICE_TAKES_BIOS)
			complete_passed_bios(address_of(bio));
		return;
	}
	/* dm-multipath clones a request for a path, and its bios may still name the volume. */
	if (request->q != bio->bi_bdev->bd_disk->queue)
		return;
	if (complete_simple_request(bio, bytes))
		return;
	done.device = device->counted;
	done.bio = address_of(bio);
	done.bio_bytes = bio->bi_iter.bi_size;
	done.bio_flags = bio->bi_opf;
	done.now = bpf_ktime_get_ns();
	if (bytes > done.bio_bytes)
		done.next = address_of(bio->bi_next);
	if (!bytes) {
		u64 queue = (u64)request->q;
		u64 *issued = bpf_map_lookup_elem(&flush_issued, &queue);

		if (issued)
			done.issued = *issued;
	}
	for (int i = 0; i < MAX_BIOS_IN_REQUEST; i++) {
		if (!complete_next_bio(&done))
			break;
	}
	if (done.bytes_left) {
		struct sums rest = {.bytes = done.bytes_left};

		add_to_row(&done.previous, &rest);
	}
}
