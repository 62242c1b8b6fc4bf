"""Threads and event loops, so that the layers above are written once for sync and async callers."""
