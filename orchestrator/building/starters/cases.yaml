cases:
  - name: scale_{n}
    op: mul
    params: {n: [8, 1024]}
    lhs: [n, n]
    rhs: [n]
  - name: transposed
    op: mul
    lhs: {shape: [512, 512], permute: [1, 0]}
    rhs: [512, 512]
  - name: rows
    op: index_select
    input: [20000, 64]
    dim: 0
    index: [4096]
