"""Structure from motion itself, which runs in a child process. No torch or Pillow here.

The result does not depend on the number of threads: each photo and each pair is worked on alone,
every RANSAC is seeded, and the mapper, whose sums would vary, runs on one thread.
"""
