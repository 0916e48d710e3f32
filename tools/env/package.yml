# Turns what Bazel built into packages. It stands apart so that a change here rebuilds nothing.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - auditwheel=6.6.0
  - binutils=2
  - hatchling=1.32.4
  - patchelf=0.19.2
  - python=3.13
  - wheel=0.48.0
