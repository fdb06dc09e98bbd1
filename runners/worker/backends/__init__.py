"""The built-in backends, described without importing them."""

BUILT_IN = {
    "torch": "runners.worker.backends.torch_eager",
    "torch-compile": "runners.worker.backends.torch_compile",
    "numpy": "runners.worker.backends.numpy_views",
    "strided-kernel": "runners.worker.backends.strided_kernel",
    "rust": "runners.rust_ops",
    "triton": "runners.triton_ops",
}

ONE_THREAD = ("numpy",)
"""Those that run alike at every thread count."""

DEFAULT_DEVICES = ("cpu",)

BUILT_IN_DEVICES: dict[str, tuple[str, ...]] = dict.fromkeys(BUILT_IN, DEFAULT_DEVICES) | {
    "torch": ("cpu", "cuda"),
    "torch-compile": ("cpu", "cuda"),
    "triton": ("cuda",),
}
"""Each module's `DEVICES`, known here so that no worker is started only to be asked."""
