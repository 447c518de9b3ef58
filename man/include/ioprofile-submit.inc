[files]
.TP
.IB PLAN .journal
What was sent, a line before each request and one after. A rerun reads it, and sends only what is left.
.TP
.IB PLAN .logs
The output of the jobs that Slurm runs.

[exit status]
0 if every request has arrived; 2 for wrong usage; 1 if the scheduler cannot express the plan, or a request failed.
