"""Sequence-to-sequence tasks: the network, its decoding, the metrics and the task."""
