"""Makes sense of samples and batches of any form: their fields, rows, images and boxes."""
