# The oldest PyTorch and Python. CI installs it, so it takes OpenBLAS and not a second MKL.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2.2.6
  - pip=26.2.1
  - pytest=9.1.1
  - python=3.10
  - pytorch-cpu=2.10.0=cpu_generic*
  - transformers=5.9.0
