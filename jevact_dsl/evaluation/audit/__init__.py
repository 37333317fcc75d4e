"""Reading an audit log: `records.py` reads its lines, `selection.py` picks some, and `summary.py` sums them up."""
