/* What each thread keeps about its waits. docs/methods/capture.md describes the method. */
#pragma once
#include "../kernel.h"

/* These are WAITS in ioprofile/aggregate/table.py. */
enum wait {
	WAIT_CPU,
	WAIT_RUN_QUEUE,
	WAIT_STORAGE,
	WAIT_JOURNAL,
	WAIT_THROTTLE,
	WAIT_LOCK,
	WAIT_REMOTE,
	WAIT_OTHER,
	WAITS
};

/* An event's `wait` is the one cause of all its time, or it names the thread's split to use. */
#define SPLIT_OF_CALL WAITS
#define SPLIT_OF_FAULT (WAITS + 1)

/*
 * These are the nanoseconds of a call or a fault. Its end fills in `whole` and the time on a CPU.
 */
struct split {
	u64 off_cpu;
	u64 whole;
	u64 by_cause[WAITS];
};

/* How a sleep counts in the thread's ledger. */
enum purpose {
	NOT_FOR_FILES,
	FOR_FILES,
	FOR_REQUESTS
};

struct thread_waits {
	/*
	 * These describe the present stay off the CPU. `left_at` is zero while the thread runs, and
	 * during a stay that has nothing to do with files.
	 */
	u64 left_at, run_delay_on_leaving;
	u8 cause, purpose;
	bool has_switched;
	bool has_reaped;
	bool has_ended;
	/* This is the sum of its sleeps for files since we began to follow it. */
	u64 file_wait;
	/*
	 * A sleep in io_getevents or io_uring_enter may be for a socket, or for work to arrive. It
	 * is held here until a file's request completes and shows how much of it was a wait for a
	 * file.
	 */
	u64 unclaimed, unclaimed_until;
	struct split call;
};
