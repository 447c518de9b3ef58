/* Gives each file a number, and tells Python its path once between two drains. */
#pragma once
#include "state.h"

#define NO_FILE 0
#define UNWANTED_FILE 2
#define IS_STORAGE(file) ((file) & 1)
#define CACHE_SLOTS (1 << 17)
#define PATH_BYTES 4096
#define DEEPEST_PATH 128
#define AT_FDCWD (-100)

/* A program can be interrupted by another on its CPU, but never by itself: each has its own scratch space. */
enum program { ENTRY, EXIT, COMPLETION, MAJOR_FAULT, MINOR_FAULT, PROGRAMS };
enum announced { WHOLE_PATH, CUT_PATH, NO_PATH, STACK };

/* `text` holds the components from the leaf up, each ending in a NUL; first of all, a path that a call tried. */
struct announcement {
    u64 id, inode;
    u32 kind, mode;
    char text[2 * PATH_BYTES];
};

struct walk {
    struct announcement announcement;
    struct mount *mount;
    struct dentry *dentry;
    u64 length;
};

/* CPUs write these without a lock. A torn entry fails the check, which is `id` xor what was looked up. */
struct cached {
    u64 id, check;
};

MAP(walks, PER_CPU_ARRAY, u32, struct walk, PROGRAMS, 0);
MAP(ids, ARRAY, u32, struct cached, CACHE_SLOTS, 0);
MAP(announced, ARRAY, u32, u64, CACHE_SLOTS, 0);

INLINE void *slot_in(void *cache, u64 hash) {
    u32 slot = (hash >> 8) % CACHE_SLOTS;
    return map_lookup(cache, &slot);
}

INLINE struct mount *mount_of(struct vfsmount *mnt) { return (void *)mnt - OFFSET_OF(((struct mount *)0)->mnt); }

/* One step towards the root. Returns 0 at the end, having set the kind. */
SEPARATE int climb(u32 program) {
    struct walk *walk = map_lookup(&walks, &program);
    if (!walk) return 0;
    struct mount *mount = walk->mount;
    struct dentry *dentry = walk->dentry;
    if (dentry == READ(mount->mnt.mnt_root)) {
        walk->mount = READ(mount->mnt_parent);
        walk->dentry = READ(mount->mnt_mountpoint);
        if (walk->mount == mount) walk->announcement.kind = WHOLE_PATH;
        return walk->mount != mount;
    }
    u64 length = walk->length;
    if (length > 2 * PATH_BYTES - 256) return 0;
    long added = read_kernel_string(&walk->announcement.text[length], 256, READ(dentry->d_name.name));
    if (added <= 0) return 0;
    walk->length = length + added;
    walk->announcement.id = mix(walk->announcement.id, READ(dentry->d_name.hash_len));
    walk->dentry = READ(dentry->d_parent);
    if (walk->dentry == dentry) walk->announcement.kind = NO_PATH; /* a socket, a pipe, a memfd */
    return walk->dentry != dentry;
}

INLINE int announce(u64 id, u64 period, void *record, u64 size, u64 flags) {
    u64 *last = slot_in(&announced, id);
    if (!last || *last == id + period) return 1;
    if (ring_output(&announcements, record, size, flags)) return 0;
    *last = id + period;
    return 1;
}

/* Returns the number of the path, or of `tried` (a string of the target's) below it. */
SEPARATE u64 name_path(u64 mnt, u64 leaf, u64 tried, u64 salt, u32 program) {
    struct walk *walk = map_lookup(&walks, &program);
    if (!walk) return NO_FILE;
    struct dentry *dentry = (void *)leaf;
    struct inode *inode = READ(dentry->d_inode);
    struct announcement *out = &walk->announcement;
    out->mode = READ(inode->i_mode) >> 12;
    int is_storage = out->mode == 010 || out->mode == 004 || out->mode == 006; /* S_IFREG, S_IFDIR, S_IFBLK */
    if (!is_storage && !config.all_fds) return UNWANTED_FILE;
    out->inode = READ(inode->i_ino);
    out->kind = CUT_PATH;
    /* A name's hash has only 32 bits; and ext4 gives a new file the inode number of the last one deleted. */
    out->id = mix(mix(mix(salt, mnt), out->inode), READ(inode->i_generation));
    walk->length = 0;
    if (tried) {
        u64 *words = (u64 *)out->text;
        for (int i = 0; i < 32; i++) words[i] = 0;
        long length = read_user_string(out->text, PATH_BYTES, (void *)tried);
        if (length <= 0) return NO_FILE;
        for (int i = 0; i < 32; i++) out->id = mix(out->id, words[i]);
        if (length > 256) out->id = mix(out->id, now()); /* too long to hash, so never taken for another */
        walk->length = length;
    }
    walk->mount = mount_of((void *)mnt);
    walk->dentry = dentry;
    if (tried && out->text[0] == '/') out->kind = WHOLE_PATH;
    else for (int i = 0; i < DEEPEST_PATH && climb(program); i++) {}
    is_storage &= out->kind != NO_PATH;
    if (!is_storage && !config.all_fds) return UNWANTED_FILE;
    out->id = ((out->id | 4) & ~1ull) | is_storage;
    u64 length = walk->length;
    if (length > sizeof out->text) return NO_FILE;
    return announce(out->id, shared.drains, out, sizeof *out - sizeof out->text + length, NO_WAKEUP) ? out->id : NO_FILE;
}

/* A path is walked again after each drain; after a rename by the target, which may have moved a folder above it;
 * and whenever it is opened, since the kernel may have given an old dentry's address to it. */
INLINE u64 name_of(const struct path *where, int is_new, u32 program, enum reads reads) {
    if (!where) return NO_FILE;
    struct { u64 mnt, dentry; } path; /* struct path has always been these two */
    if (reads == BY_HELPER) read_kernel(&path, sizeof path, where);
    else path.mnt = word_at(&where->mnt, reads), path.dentry = word_at(&where->dentry, reads);
    u64 place = mix(mix(path.mnt, path.dentry), word_at(&((struct dentry *)path.dentry)->d_name.hash_len, reads));
    if (config.all_fds) { /* sockets and pipes have no name, and are never opened */
        struct inode *inode = READ(((struct dentry *)path.dentry)->d_inode);
        place = mix(place, READ(inode->i_ino));
    }
    u64 check = mix(place, shared.renames << 32 | shared.drains);
    struct cached *cached = slot_in(&ids, place);
    if (!cached) return NO_FILE;
    u64 id = *(volatile u64 *)&cached->id;
    if ((id ^ cached->check) == check && !is_new) return id;
    id = name_path(path.mnt, path.dentry, 0, 0, program);
    cached->id = id, cached->check = id == NO_FILE ? ~check : id ^ check;
    return id;
}

SEPARATE u64 name_at(u64 path, u32 program) { return name_of((void *)path, 0, program, BY_HELPER); }

INLINE struct path *path_of(struct file *file) { return file ? &file->f_path : 0; }

INLINE u64 name_file(struct file *file, u32 program) { return name_at((u64)path_of(file), program); }

INLINE struct file *file_at(struct task_struct *task, u32 fd, enum reads reads) {
    struct fdtable *table = task->files->fdt;
    if (fd >= table->max_fds) return 0;
    return (void *)word_at(table->fd + fd, reads);
}

/* For a call that names a file and gets no descriptor: a failed open, or truncate. */
INLINE u64 name_tried(struct task_struct *task, int is_relative_to_fd, s32 fd, u64 tried, u32 program) {
    char first = 0;
    read_user(&first, 1, (void *)tried);
    struct fs_struct *fs = READ(task->fs);
    struct path *folder = &fs->pwd;
    if (is_relative_to_fd && fd != AT_FDCWD && first != '/') {
        struct file *file = file_at(task, fd, BY_HELPER);
        if (!file) return NO_FILE;
        folder = &file->f_path;
    }
    return tried ? name_path((u64)READ(folder->mnt), (u64)READ(folder->dentry), tried, 1, program) : NO_FILE;
}

struct mapped {
    u64 address, path, offset, is_code;
};

/* From Linux 6.7, what overlayfs maps is a layer's file, with the path that the program knows kept behind it.
 * The flag that says so has moved between versions; but behind any other file, nothing passes for a path. */
INLINE struct path *path_of_mapped(struct file *file) {
    struct backing_file *backing = (void *)file;
    if (!file || !HAS(backing->user_path)) return path_of(file);
    struct vfsmount *mnt = READ(backing->user_path.mnt);
    struct dentry *dentry = READ(backing->user_path.dentry);
    struct super_block *of_mount = READ(mnt->mnt_sb);
    return mnt && of_mount && of_mount == READ(dentry->d_sb) ? &backing->user_path : &file->f_path;
}

static long on_vma(struct task_struct *task, struct vm_area_struct *vma, struct mapped *found) {
    found->path = (u64)path_of_mapped(READ(vma->vm_file));
    found->offset = found->address - vma->vm_start + vma->vm_pgoff * config.page_size;
    found->is_code = READ(vma->vm_flags) & 4; /* VM_EXEC */
    return 0;
}

INLINE long find_mapping(struct mapped *found) {
    return config.can_find_vma ? find_vma(current_task(), found->address, on_vma, found, 0) : -1;
}
