# The cases of `full` at sizes near the last-level cache.
name: quick
size: quick
include: [full]
