"""The built-in backends, described without importing them."""

BUILT_IN = {
    "torch": "runners.backends.torch_eager",
    "torch-compile": "runners.backends.torch_compile",
    "numpy": "runners.backends.numpy_views",
    "strided-kernel": "runners.backends.strided_kernel",
    "rust": "runners.rust_ops",
    "triton": "runners.triton_ops",
}

DEFAULT_DEVICES = ("cpu",)

BUILT_IN_DEVICES: dict[str, tuple[str, ...]] = dict.fromkeys(BUILT_IN, DEFAULT_DEVICES) | {
    "torch": ("cpu", "cuda"),
    "torch-compile": ("cpu", "cuda"),
    "triton": ("cuda",),
}
"""Each module's `DEVICES`, known here so that no worker is started only to be asked."""
