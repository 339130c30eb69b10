"""The views around a loop that the user wrote."""
