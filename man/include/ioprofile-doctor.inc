[fields]
.TP
.B collector
ebpf, bcc or strace.
.TP
.B works
Whether it started here, for this user.
.TP
.B auto
Whether \fB\-\-collector auto\fR takes it.
.TP
.BR cause ", " remedy
Why it does not work, and what would enable it.
.TP
.B limits
What a collector that works cannot do here.

[exit status]
0 if a collector works, 1 if none does, 2 for wrong usage.
