"""Read captures into the calls table, and ask questions of it."""
