"""What an op means (`ops`), our kernels (`kernels`), and the process that runs them (`worker`)."""
