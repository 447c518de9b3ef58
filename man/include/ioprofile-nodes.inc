[fields]
.TP
.B factor
Time on the node over time on the reference: above 1 is slower. Each resource has one too.
.TP
.B tier
Nodes that are alike in every score share a tier. 1 is the fastest.
.TP
.B basis
With \fB\-\-history\fR, what a task's factor rests on: its I/O profile, or the geometric mean of the node's scores.
The columns after it split the task's time, as it was measured.

[exit status]
0 on success, 2 for wrong usage, 1 for any other failure.
