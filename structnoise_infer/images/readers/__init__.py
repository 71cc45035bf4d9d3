"""One module for each file format, and its helpers."""
