"""Model files, CSV tables and atomic writes."""
