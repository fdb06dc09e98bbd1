# The operations of strided-rs's scaling suite, on column-major matrices as that crate has them.
name: strided-rs
backends: [torch, strided-kernel, rust]
devices: [cpu]
threads: sweep
dtypes: [f64, c128]
order: F

cases:
  - &binary
    name: "{op}_contiguous"
    op: "{op}"
    params: {op: [add, sub, mul, div]}
    lhs: &matrix [8192, 4096]
    rhs: *matrix
  - &binary_transposed
    <<: *binary
    name: "{op}_transposed"
    lhs: &transposed {shape: *matrix, order: C}
  # Complex numbers have no order.
  - {<<: *binary, params: {op: [maximum, minimum]}, dtypes: [f64]}
  - {<<: *binary_transposed, params: {op: [maximum, minimum]}, dtypes: [f64]}

  - &unary
    name: "{op}_contiguous"
    op: "{op}"
    params: {op: [neg, abs, conj]}
    input: *matrix
  - {<<: *unary, name: "{op}_transposed", input: *transposed}

  - &all
    name: "{op}_all"
    op: "{op}"
    params: {op: [sum, prod]}
    input: *matrix
  - {<<: *all, params: {op: [amax, amin]}, dtypes: [f64]}
  - &axis
    <<: *all
    name: "{op}_dim{axis}"
    params: {op: [sum, prod], axis: [0, 1]}
    dim: axis
  - {<<: *axis, params: {op: [amax, amin], axis: [0, 1]}, dtypes: [f64]}
