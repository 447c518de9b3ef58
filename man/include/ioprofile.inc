[fields]
A line of the table is a file, or what \fB\-g\fR names. The first column is the total, and each other column is a
system call, in the order read, write, sync, open, close, getdents, seek, fcntl, truncate, the rest.
JSON and CSV have a row for each group and call:
.TP
.B call
The system call, as strace names it.
.TP
.B count
Calls, failed ones included.
.TP
.B bytes
Data moved. Seeks, opens and failed calls move none.
.TP
.B seconds
Time from entry to return, summed over all threads; null where the log has no times.
.TP
.B errors
Calls that failed.
.PP
What the capture could not see is said on standard error, and stands as \fBcoverage\fR in JSON.
[units]
Every command reads values the same way.
.TP
.B SECONDS
A number of seconds, or a duration with its unit: 500us, 10ms, 5m, 1h30m, 01:30:00.
.TP
.B SIZE
A number of bytes, or an amount with its unit. kB, MB and GB are powers of 1000; KiB, MiB, GiB and a bare K, M or G
are powers of 1024.
[overhead]
The ebpf and bcc collectors never stop the target. They add a roughly fixed time to each of its calls, which matters
to a loop of cached reads and little to a process that waits for a device. \fB\-\-events\fR and \fB\-g stack\fR
add more.
.PP
Their probes run at every system call on the machine, so while they are attached every other process pays too.
strace costs other processes only the CPU time that it takes.
.PP
strace stops the target twice for each system call, so a process that makes many fast calls slows down severely, and
the times of fast calls are overstated. Counts and sizes stay exact. Keep its captures of a production server short.
.PP
Measured on x86\-64, on a loop of cached 4 KiB reads that take @untraced.call@ microseconds each untraced:
.TP
.B ebpf
adds @ebpf.added@ microseconds to each call of the target, and @ebpf.bystander@ to each call of any other process.
.TP
.B bcc
adds @bcc.added@ and @bcc.bystander@.
.TP
.B strace
adds @strace.added@ and @strace.bystander@.
.PP
The method and the machine are in docs/performance.md of the source.
[examples]
Bytes moved for each file by a process and its children, over ten seconds:
.PP
.RS
ioprofile \-p 4242 \-s 10 \-c sizes
.RE
.PP
Profile mysqld or mariadbd and keep the capture, then ask it which threads waited longest for a call:
.PP
.RS
.nf
ioprofile \-k db.trace
ioprofile \-g pid \-a avg db.trace
.fi
.RE
[exit status]
0 on success, 2 for wrong usage, 1 for any other failure. Ctrl\-C ends a capture early and still reports; at any other
time it exits with 1.
[environment]
.TP
.B IOPROFILE_DEBUG
When set, an unexpected error shows its traceback.
.TP
.B NO_COLOR
When set, a terminal gets no colour.
