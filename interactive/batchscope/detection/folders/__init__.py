"""Finds and reads the annotations in a folder, whatever its layout. Start reading at `folder.py`."""
