/* Whose line is this? A new PID is a child, the first process under its real name, or a thread older than the log. */
#include "scanner.h"

#define LOOK_AHEAD_BYTES (8 << 20)

static Task *older_thread(Scanner *s, int64_t tid) {
    return task_clone(s, &s->origin, tid, SHARE_FILES | SHARE_FS | SHARE_THREAD);
}

static Task *root_task(Scanner *s) {
    if (!s->root && !s->count.calls) s->root = task_find(s, s->origin.pid);
    if (!s->root) EACH_SLOT(slot, &s->tasks) s->root = slot->value; /* strace drops the prefix when one is left */
    if (!s->root) s->root = older_thread(s, s->origin.pid);
    return s->root;
}

void owner_announced(Scanner *s, int64_t pid) {
    if (pid <= 0 || pid > INT32_MAX || s->cloning.count) return;
    Task *task = task_find(s, pid);
    if (!s->count.calls && !s->root) {
        if (!s->origin.pid) s->origin.pid = pid;
        s->root = task ? task : older_thread(s, pid);
    } else if (!task && !s->count.calls && !s->has_snapshot) {
        task_of_new_process(s, pid); /* strace -p A -p B */
    } else if (!task) {
        s->count.strangers++;
        older_thread(s, pid);
    }
}

static Task *parent_expecting(Scanner *s, int64_t child, size_t *matches) {
    Task *parent = NULL;
    *matches = 0;
    s->look_ahead_budget -= s->cloning.capacity;
    EACH_SLOT(slot, &s->cloning) {
        Task *task = slot->value;
        if (task->pending.child == child && !task->pending.child_made) parent = task, ++*matches;
    }
    return parent;
}

/* Finds what the unfinished clones will return, until one returns `pid`. False if more text could tell. */
static bool look_ahead(Scanner *s, int64_t pid, size_t open, Text ahead, bool last) {
    if (length_of(ahead) > LOOK_AHEAD_BYTES) ahead.end = ahead.at + LOOK_AHEAD_BYTES, last = true;
    for (Text line; open && s->look_ahead_budget > 0 && take_line(&ahead, &line);) {
        s->look_ahead_budget -= length_of(line) + 1;
        if (!find(line, TEXT(" resumed>"))) continue;
        const char *after_output = find(line, TEXT("[pid "));
        if (after_output) line.at = after_output;
        int64_t owner = take_prefix(&line).pid;
        const Call *call = take(&line, TEXT("<... ")) ? call_named(s, take_word(&line)) : NULL;
        if (!call || call->action != ACTION_clone) continue;
        Task *task = owner ? task_find(s, owner) : s->root;
        Ending ending = take_ending(&line);
        /* An unknown PID here is the unnamed first process, unless it is the new one's own clone. */
        if (!task && s->root && !s->root->tid && (owner != pid || !s->root->pending.child)) task = s->root;
        if (!task || task->pending.call != call || task->pending.child) continue;
        task->pending.child = clone_child(&ending);
        if (task->pending.child == pid) return true;
        open--;
    }
    return !open || last || s->look_ahead_budget <= 0;
}

static Task *name_the_root(Scanner *s, int64_t pid) {
    map_remove(&s->tasks, 0);
    map_put(&s->heap, &s->tasks, pid, s->root);
    s->root->tid = s->root->pid = s->origin.pid = s->count.root_pid = pid;
    return s->root;
}

Task *owner_of_line(Scanner *s, int64_t pid, Text ahead, bool last) {
    if (!pid) return root_task(s);
    Task *task = task_find(s, pid);
    if (task) return task;

    size_t matches, open;
    Task *parent = s->look_ahead_budget > 0 ? parent_expecting(s, pid, &matches) : NULL;
    if (!parent && s->look_ahead_budget > 0 && parent_expecting(s, 0, &open)) {
        if (!look_ahead(s, pid, open, ahead, last)) return NULL;
        parent = parent_expecting(s, pid, &matches);
        if (!parent && (parent = parent_expecting(s, 0, &open))) { /* a clone that never returns in this log */
            s->count.guessed_parents += open > 1;
            parent->pending.child = pid;
        }
    }
    if (parent) {
        parent->pending.child_made = true;
        return task_clone(s, parent, pid, clone_sharing(text_of(&parent->pending.arguments)));
    }
    if (s->root && !s->root->tid) return name_the_root(s, pid);
    if (!s->tasks.count && !s->count.calls) return s->root = older_thread(s, pid);
    s->count.strangers++;
    return older_thread(s, pid);
}
