"""The three inspectors, as records that print as text and show as widgets."""
