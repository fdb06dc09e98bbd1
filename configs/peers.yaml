# Our kernels against the strongest that a user could pick. A peer that cannot be had is skipped.
name: peers
backends:
  - torch
  - rust
  - {name: torch-compile, optional: true}
  - {name: numba, use: peers/numba_loops.py, optional: true}
  - name: ndarray
    use: peers/ndarray.rs
    optional: true
    dependencies: {ndarray: {version: "0.17", features: [rayon]}}
    rustflags: -C target-cpu=native
  - name: strided-kernel-native
    use: peers/strided_kernel.rs
    optional: true
    dependencies:
      strided-kernel: {version: "=0.10.0", features: [parallel, simd]}
      threadteam: "0.3"
    rustflags: -C target-cpu=native
  - name: hptt
    use: peers/hptt.rs
    optional: true
    dependencies: {hptt: "0.4"}
    # The crate's build leaves HPTT's AVX kernels out unless it is told. It needs cmake.
    env: {CXXFLAGS: -mavx -DHPTT_ARCH_AVX}
timeout: 300  # torch.compile builds each case before its first call.
dtypes: [f32]
include: [full]

cases:
  # transpose_*: a permuted tensor times a number, which is all that HPTT does.
  - &transpose
    name: transpose_rank2
    op: mul
    lhs: {shape: [6000, 7000], permute: [1, 0]}
    rhs: []
  - <<: *transpose
    name: transpose_rank3
    lhs: {shape: [320, 352, 384], permute: [2, 1, 0]}
  - <<: *transpose
    name: transpose_rank4
    lhs: {shape: [72, 96, 72, 96], permute: [1, 3, 0, 2]}
  - <<: *transpose
    name: transpose_rank6
    lhs: {shape: [16, 14, 32, 14, 14, 32], permute: [3, 5, 1, 0, 4, 2]}
