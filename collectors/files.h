/* Gives each file a number, and tells Python its path once between two drains. */
#pragma once
#include "state.h"

/* The lowest three bits of a file's number are flags. */
#define FILE_IS_STORAGE 1
#define FILE_IS_REMOTE 2
#define FILE_IS_NAMED 4
#define FILE_FLAGS 7

#define NO_FILE 0
#define UNWANTED_FILE 8

#define CACHE_SLOTS (1 << 17)
#define PATH_MAX 4096
#define NAME_SIZE 256
#define MAX_TEXT (2 * PATH_MAX)
#define MAX_DEPTH 128

#define FUSE_SUPER_MAGIC 0x65735546
#define NFS_SUPER_MAGIC 0x6969
#define CEPH_SUPER_MAGIC 0x00c36400
#define V9FS_MAGIC 0x01021997
#define CIFS_SUPER_MAGIC 0xFF534D42
#define SMB2_SUPER_MAGIC 0xFE534D42

struct path_announcement {
	u64 id;
	u64 inode;
	enum announcement_kind kind;
	u32 mode;
	/* For an unmounted path, these two identify the mount at which the walk ended. */
	u32 mount_id;
	u32 device;
	/*
	 * The components go from the leaf up, and each ends in a NUL. A path that a call was given
	 * comes before those of the folder that it is relative to.
	 */
	char text[MAX_TEXT];
};

struct walk {
	struct path_announcement out;
	/* Hashing reads and pads whole words, so it may run this far past the text. */
	char slack[2 * NAME_SIZE];
	struct mount *mount;
	struct dentry *dentry;
	u64 length;
};

/* CPUs write these without a lock. A torn entry fails the check, which is the id xor the key. */
struct cached_id {
	u64 id;
	u64 check;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, PROG_COUNT);
	__type(key, u32);
	__type(value, struct walk);
} walks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, CACHE_SLOTS);
	__type(key, u32);
	__type(value, struct cached_id);
} ids SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, CACHE_SLOTS);
	__type(key, u32);
	__type(value, u64);
} announced SEC(".maps");

static __always_inline void *cache_slot(void *cache, u64 hash)
{
	u32 slot = (hash >> 8) % CACHE_SLOTS;

	return bpf_map_lookup_elem(cache, &slot);
}

static __always_inline bool is_announced(u64 id, u64 period)
{
	u64 *last = cache_slot(&announced, id);

	return last && *last == id + period;
}

/* Sends a record once in each period. Returns false if the ring is full. */
static __always_inline bool announce(u64 id, u64 period, void *record, u64 size, u64 flags)
{
	u64 *last = cache_slot(&announced, id);

	if (!last || *last == id + period)
		return true;
	if (bpf_ringbuf_output(&announcements, record, size, flags))
		return false;
	*last = id + period;
	return true;
}

static __always_inline struct mount *real_mount(struct vfsmount *mnt)
{
	return (void *)mnt - bpf_core_field_offset(((struct mount *)0)->mnt);
}

/*
 * Hashes a stretch of a walk's text. The kernel's own hash of a name has only 32 bits, so two of
 * the names that one file has had in 100,000 renames would probably share it.
 */
__noinline u64 hash_text(u32 program, u64 hash, u64 start, u64 length)
{
	struct walk *walk = bpf_map_lookup_elem(&walks, &program);
	u64 end = start + length;

	barrier_var(end);
	if (!walk || start > MAX_TEXT || end > MAX_TEXT)
		return 0;
	*(u64 *)(walk->out.text + end) = 0;
	for (s64 i = 0; within(i, length, NAME_SIZE); i += sizeof(u64))
		hash = hash_word(hash, *(u64 *)(walk->out.text + start + i));
	return hash;
}

/* Takes one step towards the root. At the end it sets the kind of the path and returns false. */
__noinline int climb(u32 program)
{
	struct walk *walk = bpf_map_lookup_elem(&walks, &program);
	struct dentry *dentry;
	struct mount *mount;
	u64 length;
	long added;

	if (!walk)
		return false;
	mount = walk->mount;
	dentry = walk->dentry;
	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		walk->mount = BPF_CORE_READ(mount, mnt_parent);
		walk->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
		if (walk->mount != mount)
			return true;
		walk->out.kind = ANNOUNCE_WHOLE_PATH;
		/* After umount -l, a mount has no parent and belongs to no namespace. */
		if (!BPF_CORE_READ(mount, mnt_ns)) {
			walk->out.kind = ANNOUNCE_UNMOUNTED_PATH;
			walk->out.mount_id = BPF_CORE_READ(mount, mnt_id);
			walk->out.device = BPF_CORE_READ(mount, mnt.mnt_sb, s_dev);
		}
		return false;
	}

	length = walk->length;
	if (length > MAX_TEXT - NAME_SIZE)
		return false;
	added = bpf_probe_read_kernel_str(&walk->out.text[length], NAME_SIZE,
					  BPF_CORE_READ(dentry, d_name.name));
	if (added <= 0)
		return false;
	walk->length = length + added;
	walk->out.id = hash_text(program, walk->out.id, length, added);
	walk->dentry = BPF_CORE_READ(dentry, d_parent);
	if (walk->dentry != dentry)
		return true;
	/* Sockets, pipes and memfds are their own parents. */
	walk->out.kind = ANNOUNCE_NO_PATH;
	return false;
}

/* Appends the components of a path to the text that the walk already has. */
static __always_inline void walk_path(struct walk *walk, u32 program, u64 mnt, u64 dentry)
{
	walk->out.kind = ANNOUNCE_CUT_PATH;
	walk->mount = real_mount((void *)mnt);
	walk->dentry = (void *)dentry;
	for (int i = 0; i < MAX_DEPTH; i++) {
		if (!climb(program))
			break;
	}
}

static __always_inline u64 announce_path(struct walk *walk, u64 id)
{
	u64 length = walk->length;
	u64 size = sizeof(walk->out) - MAX_TEXT + length;

	if (length > MAX_TEXT)
		return NO_FILE;
	walk->out.id = id;
	if (!announce(id, shared.drains, &walk->out, size, BPF_RB_NO_WAKEUP))
		return NO_FILE;
	return id;
}

static __always_inline bool is_remote(struct dentry *dentry)
{
	u32 magic = BPF_CORE_READ(dentry, d_sb, s_magic);

	return magic == FUSE_SUPER_MAGIC || magic == NFS_SUPER_MAGIC || magic == CEPH_SUPER_MAGIC ||
	       magic == V9FS_MAGIC || magic == CIFS_SUPER_MAGIC || magic == SMB2_SUPER_MAGIC;
}

/* Walks a path, announces it and returns its number. */
__noinline u64 name_path(u64 mnt, u64 dentry_address, u32 program)
{
	struct walk *walk = bpf_map_lookup_elem(&walks, &program);
	struct dentry *dentry = (void *)dentry_address;
	struct inode *inode = BPF_CORE_READ(dentry, d_inode);
	u32 type = BPF_CORE_READ(inode, i_mode) & S_IFMT;
	bool is_storage = type == S_IFREG || type == S_IFDIR || type == S_IFBLK;
	u64 id;

	if (!walk)
		return NO_FILE;
	if (!is_storage && !config.all_fds)
		return UNWANTED_FILE;
	walk->out.mode = type;
	walk->out.inode = BPF_CORE_READ(inode, i_ino);
	/* ext4 gives a new file the inode number of the last one deleted, but a new generation. */
	walk->out.id = hash_word(hash_word(0, mnt), walk->out.inode);
	walk->out.id = hash_word(walk->out.id, BPF_CORE_READ(inode, i_generation));
	walk->length = 0;
	walk_path(walk, program, mnt, dentry_address);

	id = (walk->out.id & ~FILE_FLAGS) | FILE_IS_NAMED;
	if (is_storage && walk->out.kind != ANNOUNCE_NO_PATH)
		id |= FILE_IS_STORAGE;
	else if (!config.all_fds)
		return UNWANTED_FILE;
	if (is_remote(dentry))
		id |= FILE_IS_REMOTE;
	return announce_path(walk, id);
}

/*
 * Returns the number of a path, from the cache if it can. A path is walked again after each drain,
 * and after a rename by the target, which may have moved a folder above it. It is also walked
 * whenever it has just been opened, since the kernel may have given it an old dentry's address.
 */
static __always_inline u64 lookup_path(const struct path *path, bool just_opened, u32 program)
{
	struct cached_id *cached;
	struct dentry *dentry;
	u64 mnt, key, check, id;

	if (!path)
		return NO_FILE;
	mnt = (u64)BPF_CORE_READ(path, mnt);
	dentry = BPF_CORE_READ(path, dentry);
	key = hash_word(mnt, (u64)dentry);
	key = hash_word(key, BPF_CORE_READ(dentry, d_name.hash_len));
	/* Sockets and pipes have no name and are never opened, so only the inode tells them apart.
	 */
	if (config.all_fds)
		key = hash_word(key, BPF_CORE_READ(dentry, d_inode, i_ino));
	check = hash_word(key, shared.renames << 32 | shared.drains);

	cached = cache_slot(&ids, key);
	if (!cached)
		return NO_FILE;
	id = READ_ONCE(cached->id);
	if ((id ^ cached->check) == check && !just_opened)
		return id;

	id = name_path(mnt, (u64)dentry, program);
	if (id != NO_FILE) {
		cached->id = id;
		cached->check = id ^ check;
	}
	return id;
}

__noinline u64 path_id(u64 path, u32 program)
{
	return lookup_path((void *)path, false, program);
}

static __always_inline struct path *path_of(struct file *file)
{
	if (!file)
		return NULL;
	return &file->f_path;
}

static __always_inline u64 file_id(struct file *file, u32 program)
{
	return path_id((u64)path_of(file), program);
}

static __always_inline struct file *file_at(struct task_struct *task, u32 fd)
{
	struct fdtable *table = task->files->fdt;

	if (fd >= table->max_fds)
		return NULL;
	return (void *)read_word(table->fd + fd);
}

static __always_inline u64 fd_id(struct task_struct *task, u32 fd, u32 program)
{
	return file_id(file_at(task, fd), program);
}

/*
 * Returns the number of a string below the folder whose number is `id`. Only a snapshot passes a
 * kernel string. The caller looks the folder up, because nested calls share 512 bytes of stack.
 */
__noinline u64 name_below(u64 folder_address, u64 id, u64 string, u32 program)
{
	struct walk *walk = bpf_map_lookup_elem(&walks, &program);
	struct path *folder = (void *)folder_address;
	long length;

	if (!walk || !(id & FILE_IS_STORAGE))
		return NO_FILE;
	if (program == PROG_SNAPSHOT)
		length = bpf_probe_read_kernel_str(walk->out.text, PATH_MAX, (void *)string);
	else
		length = bpf_probe_read_user_str(walk->out.text, PATH_MAX, (void *)string);
	if (length <= 0)
		return NO_FILE;
	for (s64 i = 0; within(i, length, PATH_MAX); i += NAME_SIZE)
		id = hash_text(program, id, i, length - i);
	id = (id & ~FILE_FLAGS) | FILE_IS_NAMED | FILE_IS_STORAGE;
	if (is_announced(id, shared.drains))
		return id;

	walk->length = length;
	walk_path(walk, program, (u64)BPF_CORE_READ(folder, mnt),
		  (u64)BPF_CORE_READ(folder, dentry));
	return announce_path(walk, id);
}

/* Returns the number of the path that a call was given. Its symbolic links are not followed. */
static __always_inline u64 given_path_id(struct task_struct *task, s32 dirfd, u64 string,
					 u32 program)
{
	struct fs_struct *fs = BPF_CORE_READ(task, fs);
	struct path *folder;
	char first = '\0';
	u64 folder_id;

	if (program == PROG_SNAPSHOT)
		bpf_probe_read_kernel(&first, 1, (void *)string);
	else if (string && bpf_probe_read_user(&first, 1, (void *)string))
		return NO_FILE;

	if (first == '/')
		folder = &fs->root;
	else if (dirfd == AT_FDCWD)
		folder = &fs->pwd;
	else
		folder = path_of(file_at(task, dirfd));

	folder_id = path_id((u64)folder, program);
	/* An empty or null path means the descriptor itself, as in glibc's fstat. */
	if (first == '\0')
		return folder_id;
	return name_below((u64)folder, folder_id, string, program);
}

static __always_inline s32 dirfd_of(const volatile struct call *call, const u64 *args)
{
	if (call->fd < 0)
		return AT_FDCWD;
	return ARG(args, call->fd);
}

struct mapping {
	u64 address;
	u64 path;
	u64 offset;
	u64 is_code;
};

/*
 * From Linux 6.7, overlayfs maps a layer's file, and keeps the path that the program knows behind
 * it. The flag that says so has moved between versions, so we test whether a valid path is there.
 */
static __always_inline struct path *file_user_path(struct file *file)
{
	struct backing_file *backing = (void *)file;
	struct super_block *sb;

	if (!file || !bpf_core_field_exists(backing->user_path))
		return path_of(file);
	sb = BPF_CORE_READ(backing, user_path.mnt, mnt_sb);
	if (sb && sb == BPF_CORE_READ(backing, user_path.dentry, d_sb))
		return &backing->user_path;
	return &file->f_path;
}

static long read_vma(struct task_struct *task, struct vm_area_struct *vma, struct mapping *mapping)
{
	mapping->path = (u64)file_user_path(BPF_CORE_READ(vma, vm_file));
	mapping->offset = mapping->address - vma->vm_start + vma->vm_pgoff * config.page_size;
	mapping->is_code = BPF_CORE_READ(vma, vm_flags) & VM_EXEC;
	return 0;
}

static __always_inline long find_mapping(struct mapping *mapping)
{
	if (FOR_LIBBPF_0 || !config.can_find_vma)
		return -1;
	return bpf_find_vma(bpf_get_current_task_btf(), mapping->address, read_vma, mapping, 0);
}

__noinline u64 mapped_file_id(u64 address, u32 program)
{
	struct mapping mapping = {.address = address};

	if (find_mapping(&mapping))
		return NO_FILE;
	if (!mapping.path)
		return UNWANTED_FILE;
	return path_id(mapping.path, program);
}
