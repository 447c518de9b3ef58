/* User stacks. Frames become file and offset at once, while the process and its mappings still exist. */
#pragma once
#include "files.h"

#define FRAMES 64
#define ENOENT 2

enum frame { CODE, NOT_CODE, UNSURE };

struct stack {
    u64 id, pid;
    u32 kind, depth;
    struct { u64 file, offset; } frames[FRAMES];
    u64 addresses[FRAMES];
};

MAP(stacks, PER_CPU_ARRAY, u32, struct stack, PROGRAMS, 0);

SEPARATE int locate_frame(u32 program, u64 depth) {
    struct stack *stack = map_lookup(&stacks, &program);
    if (!stack || depth >= FRAMES) return NOT_CODE;
    struct mapped found = {.address = stack->addresses[depth] - 1}; /* within the call, not after it */
    long error = find_mapping(&found);
    if (error && error != -ENOENT) return UNSURE; /* another thread is changing the mappings */
    if (error || !found.is_code) return NOT_CODE;  /* without frame pointers, this may be the program's data */
    stack->frames[depth].file = name_at(found.path, program);
    stack->frames[depth].offset = found.path ? found.offset : found.address;
    return CODE;
}

SEPARATE u64 name_stack(u32 program, u64 depth, u32 pid) {
    struct stack *stack = map_lookup(&stacks, &program);
    if (!stack) return 0;
    u64 id = mix(pid, current_task()->self_exec_id);
    for (int i = 0; i < FRAMES; i++) id = mix(id, stack->addresses[i]); /* get_stack zeroes the rest */
    id |= 1;
    u64 *last = slot_in(&announced, id);
    if (last && *last == id) return id;
    u32 known = 0;
    COUNT_UP(i, depth, FRAMES) {
        int frame = locate_frame(program, i);
        if (frame == UNSURE) return 0; /* the next call from here tries again */
        if (frame == NOT_CODE) break;
        known++;
    }
    stack->id = id, stack->pid = pid, stack->kind = STACK, stack->depth = known;
    return announce(id, 0, stack, sizeof *stack - sizeof stack->addresses, 0) ? id : 0;
}

INLINE u64 take_stack(void *context, struct thread *thread, u32 program) {
    if (!config.stacks) return 0;
    struct stack *stack = map_lookup(&stacks, &program);
    long bytes = stack ? get_stack(context, stack->addresses, sizeof stack->addresses, USER_STACK) : 0;
    return bytes > 0 ? name_stack(program, bytes >> 3, thread->pid) : 0;
}
