/* The types and constants of the block layer and the page cache, in the manner of ../kernel.h. */
#pragma once
#include "../common.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct gendisk {
	struct block_device *part0;
	struct request_queue *queue;
};

struct block_device {
	u32 bd_dev;
	struct gendisk *bd_disk;
	void *bd_holder;
};

struct bio_vec {
	struct page *bv_page;
};

struct bvec_iter {
	u32 bi_size;
	u32 bi_idx;
};

struct bio {
	struct bio *bi_next;
	struct block_device *bi_bdev;
	u32 bi_opf;
	u16 bi_flags;
	struct bvec_iter bi_iter;
	void *bi_private;
	struct bio_vec *bi_io_vec;
	struct bio_set *bi_pool;
};

struct bio_set {
	u32 front_pad;
};

struct iomap_dio_simple {
	struct bio bio;
};

struct request {
	struct request_queue *q;
	u32 cmd_flags;
	struct bio *bio;
};

struct buffer_head {
	struct block_device *b_bdev;
};

struct list_head {
	struct list_head *next;
};

struct hlist_node {
	struct hlist_node *next;
};

struct page {
	struct list_head lru;
	struct address_space *mapping;
};

struct address_space {
	struct inode *host;
};

struct iomap_iter {
	struct inode *inode;
	u32 flags;
};

struct dentry___with_alias {
	struct hlist_node d_alias;
};

struct dentry___with_union {
	union {
		struct hlist_node d_alias;
	} d_u;
};

struct kernfs_node {
	const char *name;
	struct kernfs_node *__parent;
};

struct kernfs_node___before_6_15 {
	struct kernfs_node *parent;
};

struct cgroup {
	struct kernfs_node *kn;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
	struct cgroup *dfl_cgrp;
};

#pragma clang attribute pop

enum pageflags {
	PG_writeback,
	PG_uptodate,
	PG_swapbacked,
};

enum cgroup_subsys_id {
	io_cgrp_id,
};

#define REQ_OP_MASK 0xff
#define REQ_OP_READ 0
#define REQ_OP_FLUSH 2
#define REQ_OP_DISCARD 3
/* The operations from here on are a driver's own commands, which /proc/diskstats leaves out. */
#define REQ_OP_DRV_IN 34
#define REQ_META (1 << 12)
#define REQ_IDLE (1 << 15)
#define REQ_FUA (1 << 17)
#define REQ_PREFLUSH (1 << 18)
#define BIO_CLONED (1 << 1)

#define PF_WQ_WORKER 0x20
#define PF_KTHREAD 0x00200000
#define IOMAP_DIRECT (1 << 4)

#define BTRFS_SUPER_MAGIC 0x9123683E
#define OVERLAYFS_SUPER_MAGIC 0x794c7630

/* Returns the first page of the folio that a bio begins in, or NULL if it carries no data. */
static __always_inline struct page *first_folio(struct bio *bio)
{
	void *vectors = BPF_CORE_READ(bio, bi_io_vec);
	u64 index = BPF_CORE_READ(bio, bi_iter.bi_idx);
	struct bio_vec *vector = vectors + index * bpf_core_type_size(struct bio_vec);
	struct page *page;
	u64 head;

	if (!vectors)
		return NULL;
	page = BPF_CORE_READ(vector, bv_page);
	/* In a tail page, the place of the list has the lowest bit set and leads to the head. */
	head = (u64)BPF_CORE_READ(page, lru.next);
	if (!(head & 1))
		return page;
	/* Newer kernels may keep a mask there. No page's address begins with so many ones. */
	if (head >> 32 == 0xffffffff)
		return (void *)((u64)page & head);
	return (void *)(head - 1);
}

/* The index has had several names, but has always been the word after the mapping. */
static __always_inline u64 folio_index(struct page *folio)
{
	return read_word(&folio->mapping + 1);
}

/* Returns the inode whose cache holds a folio, or NULL. Other pages use `mapping` otherwise. */
static __always_inline struct inode *folio_inode(struct page *folio)
{
	struct address_space *mapping = BPF_CORE_READ(folio, mapping);
	struct inode *inode = BPF_CORE_READ(mapping, host);

	if (!inode || BPF_CORE_READ(inode, i_mapping) != mapping)
		return NULL;
	return inode;
}

/* A buffer for direct I/O is backed by swap too, but it is up to date and not under writeback. */
static __always_inline bool is_being_swapped(struct page *folio)
{
	u64 flags = read_word(folio);
	u64 swap_backed = 1ull << bpf_core_enum_value(enum pageflags, PG_swapbacked);
	u64 writeback = 1ull << bpf_core_enum_value(enum pageflags, PG_writeback);
	u64 up_to_date = 1ull << bpf_core_enum_value(enum pageflags, PG_uptodate);

	return (flags & swap_backed) && ((flags & writeback) || !(flags & up_to_date));
}

/* Returns one of an inode's names, or NULL if the kernel holds none in memory. */
static __always_inline struct dentry *any_dentry(struct inode *inode)
{
	void *alias = BPF_CORE_READ(inode, i_dentry.first);
	struct dentry___with_alias *newer = NULL;
	struct dentry___with_union *older = NULL;

	if (!alias)
		return NULL;
	if (bpf_core_field_exists(newer->d_alias))
		return alias - bpf_core_field_offset(newer->d_alias);
	return alias - bpf_core_field_offset(older->d_u.d_alias);
}

static __always_inline struct kernfs_node *kernfs_parent(struct kernfs_node *node)
{
	if (bpf_core_field_exists(node->__parent))
		return BPF_CORE_READ(node, __parent);
	return BPF_CORE_READ((struct kernfs_node___before_6_15 *)node, parent);
}

/* Returns the inode that holds a file's data, which for overlayfs is that of the upper layer. */
static __always_inline struct inode *data_inode(struct file *file)
{
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	struct dentry *upper;

	if (BPF_CORE_READ(inode, i_sb, s_magic) != OVERLAYFS_SUPER_MAGIC)
		return inode;
	/* A module's types may be missing, but this field has always followed the inode. */
	upper = (void *)read_word((void *)inode + bpf_core_type_size(struct inode));
	return BPF_CORE_READ(upper, d_inode);
}
