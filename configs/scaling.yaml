# Every thread count, over sizes from the L1 cache to main memory.
name: scaling
threads: sweep
dtypes: [f32]

cases:
  # 12 KB to 400 MB.
  - name: elementwise_{n}
    op: mul
    dtypes: [f64]
    params: {n: [2**9, 2**13, 2**17, 2**20, 2**22, 2**24]}
    lhs: [n]
    rhs: [n]

  # 24 KB to 400 MB.
  - name: transposed_{n}x{n}
    op: mul
    dtypes: [f64]
    params: {n: [32, 128, 512, 1024, 2048, 4096]}
    lhs: [n, n]
    rhs: {shape: [n, n], permute: [1, 0]}

  # 24 KB to 400 MB: half the rows of a table.
  - &rows
    name: index_select_{rows}x64
    op: index_select
    params: {rows: [2**6, 2**11, 2**16, 2**20]}
    input: [rows, 64]
    dim: 0
    index: {shape: [rows/2], pattern: unique}
  - <<: *rows
    name: index_add_{rows}x64
    op: index_add_
    source: [rows/2, 64]
