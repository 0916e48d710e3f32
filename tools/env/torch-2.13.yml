# For `./dev test --torch 2.13`.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2.5.4
  - pip=26.2.1
  - pytest=9.1.1
  - python=3.12
  - pytorch-cpu=2.13.0=cpu_mkl*
  - transformers=5.9.0
