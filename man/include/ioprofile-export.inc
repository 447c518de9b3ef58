[formats]
.TP
.BR csv ", " parquet
The long table: a row for each process, thread, call, file, errno, second, latency bucket, size bucket and stack.
Parquet needs the extra ioprofile[parquet].
.TP
.B perfetto
Chrome trace JSON: a slice for each single call that the capture kept, and counters for each second.
.TP
.B folded
Stacks for a flame graph, each ending in the file and the call. Needs a capture taken with \fB\-\-stacks\fR.

[exit status]
0 on success, 2 for wrong usage, 1 for any other failure.
