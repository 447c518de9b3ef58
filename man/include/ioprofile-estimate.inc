[fields]
.TP
.B seconds
The job's runtime on the node. Null for a task with no run that succeeded.
.TP
.B low_seconds, high_seconds
A 90% interval, from the errors on held-out runs of the history, or from a prior where those are few.
.TP
.B basis
The runs, the fit and the node factor that the estimate rests on.
.TP
.B warning
Why there is no estimate, or a cause for doubt, such as an input far beyond those that have run.
.TP
.B median_error, coverage, median_spread
With \fB\-\-backtest\fR: the error as a fraction of the true runtime, the share of runs within their interval,
and the interval's top over the estimate.

[exit status]
0 on success, even where a task is unknown; 2 for wrong usage; 1 for any other failure.
