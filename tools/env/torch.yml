# Runs and type-checks the Python code. It stands apart because PyTorch needs another Abseil than
# Bazel does.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - highspy=1.13.1
  - jsonschema=4.26.0
  - mypy=1.20.0
  - numpy=2.5.4
  - pip=26.2.1
  - pytest=9.1.1
  - python=3.13
  - pytorch-cpu=2.14.1
  - transformers=5.9.0
