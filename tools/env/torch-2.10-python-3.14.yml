# The newest Python, for `./dev test --torch 2.10-python-3.14`.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2.5.4
  - pip=26.2.1
  - pytest=9.1.1
  - python=3.14
  - pytorch-cpu=2.10.0=cpu_generic*
  - transformers=5.9.0
