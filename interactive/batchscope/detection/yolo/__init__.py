"""YOLOv3, after Redmon and Farhadi, "YOLOv3: An Incremental Improvement" (2018)."""
