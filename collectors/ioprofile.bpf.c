/*
 * Folds the file I/O of the followed threads into rows. It reads names and numbers, and never the
 * data. ioprofile/collectors/ebpf/hooks.py chooses which of the programs to load.
 */
#include "faults.h"
#include "io_uring.h"
#include "syscalls.h"
#include "tasks.h"

/* The kernel lends its tracing helpers only to programs with a GPL-compatible licence. */
char LICENSE[] SEC("license") = "Dual BSD/GPL";

SEC("tp_btf/sys_enter")
int on_enter(u64 *ctx)
{
	const volatile struct call *call = watched_call(ctx[1]);

	if (call)
		enter_syscall(ctx, (void *)ctx[0], ctx[1], call);
	return 0;
}

SEC("tp_btf/sys_exit")
int on_exit(u64 *ctx)
{
	u64 number = syscall_number((void *)ctx[0]);
	const volatile struct call *call = watched_call(number);

	if (call)
		exit_syscall((void *)ctx[0], number, call, ctx[1]);
	return 0;
}

/*
 * From Linux 7.0 the programs above can be preempted, and until the preempted task runs again the
 * kernel skips them for every other task on that CPU. Programs that are attached through perf
 * still run with preemption off, so the next two take their place there. They return 1, because 0
 * would hide the event from other users of perf.
 */
struct raw_syscall_event {
	u64 common_fields;
	s64 id;
	/* Only the event for exits has this. */
	s64 ret;
};

SEC("tracepoint")
int on_enter_by_perf(struct raw_syscall_event *ctx)
{
	u64 number = ctx->id;
	const volatile struct call *call = watched_call(number);

	if (call) {
		void *regs = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());

		enter_syscall(ctx, regs, number, call);
	}
	return 1;
}

SEC("tracepoint")
int on_exit_by_perf(struct raw_syscall_event *ctx)
{
	u64 number = ctx->id;
	const volatile struct call *call = watched_call(number);

	if (call) {
		void *regs = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());

		exit_syscall(regs, number, call, ctx->ret);
	}
	return 1;
}

/* Before Linux 6.6, this function does the work that close has left behind. */
SEC("fexit/task_work_run")
int on_task_work_done(u64 *ctx)
{
	return end_deferred_close();
}

/* This fires just after that work, in a thread that has registered rseq, as glibc 2.35 does. */
SEC("tp_btf/rseq_update")
int on_rseq_update(u64 *ctx)
{
	return end_deferred_close();
}
