"""Finds the first cause in logs from anywhere. None of it needs torch. Start reading at `explanation.py`."""
