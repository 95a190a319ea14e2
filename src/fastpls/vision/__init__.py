"""HOG features, alignment and head pose."""
