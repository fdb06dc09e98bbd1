"""The kernel library, behind `runners.rust_ops` and `runners.triton_ops`."""
