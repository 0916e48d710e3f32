# Compiles calls with XLA's partitioner, for `./dev bench xla`.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - jax=0.10.2
  - jaxlib=0.10.2=cpu*
  - python=3.12
