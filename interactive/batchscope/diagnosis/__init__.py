"""What went wrong, as plain records."""
