# The headers that the native module is built against for this Python.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
