"""`batchscope check-gpu`, which tries batchscope on a user's own GPU."""
