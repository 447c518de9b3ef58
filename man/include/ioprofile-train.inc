[samples]
A sample is the start of the input, byte for byte, up to the end of a record: a line, a CSV or TSV row, a FASTQ read
or a FASTA entry. It keeps the input's header, suffixes and compression (gzip, bzip2, xz or zstd).
The largest is at most half of the input. The smallest runs first, and each is deleted after its run.
.PP
Training needs no root and leaves the CPU's frequency alone.

[exit status]
0 if every run succeeded. 1 if one failed or a signal came: that run is recorded as a failure, and no other starts.
127 if the command was not found, 126 if it could not be run, and 2 for wrong usage.
