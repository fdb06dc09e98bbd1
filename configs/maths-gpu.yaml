# The cases of `maths` on a GPU, where all but the reported ones are four times as large.
name: maths-gpu
backends: [torch, torch-compile, triton]
devices: [cuda]
timeout: 300
size: gpu
include: [maths]
