# The cases of `maths-other` on a GPU, where they are four times as large.
name: maths-other-gpu
backends: [torch, torch-compile, triton]
devices: [cuda]
timeout: 300
size: gpu
include: [maths-other]
