"""Whole runs, from files on disk to a folder of results."""
