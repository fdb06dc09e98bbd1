backends:
  - torch
  - {name: mine, use: kernels.py}
threads: [1]
dtypes: [f32, f64]
