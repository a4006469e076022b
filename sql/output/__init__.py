"""Our tables: the record of runs, and the lists."""
