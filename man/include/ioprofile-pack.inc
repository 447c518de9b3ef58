[fields]
.TP
.B lower bound
A price, or a number of nodes, that no plan for the placed jobs can be below. The search stops when it gets there.
.TP
.B gap
The share of the cost that a better plan could save at most.
.TP
.B random placement
Each job or group on any node with room, as a mean of up to 20 trials.
.TP
.B not placed
The jobs that fit nowhere, each with the resource that stops it.

[exit status]
0 on success, even if some jobs were not placed; 2 for wrong usage; 1 for any other failure.
