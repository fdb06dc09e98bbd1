backends:
  - torch
  - name: mine
    use: kernels.rs
    dependencies:
      ndarray: "0.17"
      # mycrate: {path: ..}
    # rustflags: -C target-cpu=native
threads: [1]
dtypes: [f32, f64]
