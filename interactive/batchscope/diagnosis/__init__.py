"""What went wrong, found out by replay and told as plain records. Start reading at `case.py`."""
