"""What is wrong with annotated images, and how their boxes suit a detector. None of it needs torch."""
