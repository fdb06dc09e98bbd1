"""What runs inside a worker: the case model, op rules, checking, timing and the kernels."""
