# For `./dev test --torch 2.12`.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2.4.6
  - pip=26.2.1
  - pytest=9.1.1
  - python=3.11
  - pytorch-cpu=2.12.1
  - transformers=5.9.0
