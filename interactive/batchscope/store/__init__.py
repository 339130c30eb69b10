"""The run folder: settings, journal and checkpoints."""
