"""The checks before a publication.

`facts` is what a run records, `source_facts` measures it, and `history` picks the earlier runs to judge by. The checks
are in `sizes`, `events`, `ids` and `views`. `checks` gathers them, and `verdict` refuses the run or lets it pass.
"""
