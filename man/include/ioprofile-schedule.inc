[fields]
.TP
.B id, node, start, end
For each waiting job, where and when it runs, in seconds from now.
.TP
.B makespan, makespan_low, makespan_high
When the last job ends, and a 90% interval from simulating the plan under the estimates' intervals.
.TP
.B heft_makespan
That of HEFT, from which the search starts. Null if HEFT itself ran out of time.
.TP
.B lower_bound
No schedule with these estimates is shorter.
.TP
.B stopped
Why the search ended: \fBbound\fR, \fBno gain\fR or \fBtime limit\fR.
.TP
.B running
The jobs that were already running, which are not among the rows.

[exit status]
0 on success; 2 for wrong usage; 1 for any other failure, such as a cycle, a job with no estimate or one that fits nowhere.
