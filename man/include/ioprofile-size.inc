[methods]
.TP
.B balanced
The least memory times time, with a cost on each retry. It allows for peaks above any on record, and uses the size of the input.
.TP
.B min-waste
Tovar's first allocation. A job that fails is retried at its task's maximum.
.TP
.B cluster
Zhang's weighted DBSCAN. A job gets the maximum of the largest cluster that its task has appeared in.

[fields]
.TP
.B retry memory
What to request after each out-of-memory kill, in order.
.TP
.B basis
What a size rests on. A job whose task has no history keeps what it requested.

[exit status]
0 on success, 2 for wrong usage, 1 for any other failure.
