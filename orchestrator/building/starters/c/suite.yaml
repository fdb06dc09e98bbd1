backends:
  - torch
  - {name: mine, use: libmine.so, build: make}
threads: [1]
dtypes: [f32]
