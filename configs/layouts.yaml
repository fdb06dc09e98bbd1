# mul as real models and bug reports use it, then a random family of layouts.
name: layouts
threads: [1, max]
dtypes: [f32]
seed: 0  # Another seed gives other random_* cases.

cases:
  # Rotary position embeddings, in their complex and their real form.
  - name: rope_complex
    op: mul
    dtypes: [c64]
    lhs: [2, 2048, 32, 64]
    rhs: [1, 2048, 1, 64]
  - name: rope_real
    op: mul
    dtypes: [bf16, f32]
    lhs: {shape: [2, 2048, 32, 128], permute: [0, 2, 1, 3]}
    rhs: [2, 1, 2048, 128]

  - name: rmsnorm_scale
    op: mul
    lhs: [2, 2048, 4096]
    rhs: [2, 2048, 1]
  - name: rmsnorm_weight
    op: mul
    dtypes: [bf16, f32]
    lhs: [2, 2048, 4096]
    rhs: [4096]

  # An expert's answers, each by its routing weight.
  - name: mixtral_scale
    op: mul
    dtypes: [bf16]
    lhs: [2048, 4096]
    rhs: [2048, 1]

  # Channels-last, in and out.
  - name: squeeze_excite
    op: mul
    lhs: {shape: [64, 64, 64, 256], permute: [0, 3, 1, 2]}
    rhs: [64, 256, 1, 1]
    out: {permute: [0, 3, 1, 2]}

  - name: inner_extent_2
    op: mul
    lhs: [1, 32, 32, 2]
    rhs: [1024, 1, 1, 2]

  # At a power of two, a column's elements all compete for the same cache sets.
  - name: transposed_width{n}
    op: mul
    params: {n: [4096, 4097]}
    lhs: [n, n]
    rhs: {shape: [n, n], permute: [1, 0]}

  # Named random_<kind>_s<seed>_<number>, so that -k 'random_permuted_*' picks one kind.
  - name: random
    op: mul
    dtypes: [f16, bf16, f32, f64, c64, c128, i32, i64]
    random: {count: 60, min_bytes: 1 KB, max_bytes: 500 MB}
