[fields]
.TP
.B change
After minus before, for each second of capture.
.TP
.B %
The change as a share of before; new or gone where only one capture has the line.
.TP
.BR before ", " after
The rates, or with \fB\-\-totals\fR the sums.
.TP
.BR "per call before" ", " "per call after"
The mean latency.

[exit status]
0 whether or not the captures differ, 2 for wrong usage, 1 for any other failure.
