# Everything that builds, lints and packages the C++ code.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - bazel=7.7.1
  - gxx=14.4.0
  - mold=2.40.4
  # Libraries
  - benchmark=1.9.5
  - catch2=3.16.0
  - cli11=2.7.2
  - libabseil=20260107.1
  - nanobind=2.12.0
  - nlohmann_json=3.12.0
  - zlib=1.3.2
  # Scripts and packaging
  - cmake=4
  - highs=1
  - ninja=1
  - numpy=2.5.4
  - patchelf=0.19.2
  - pkg-config=0.29.2
  - python=3.13
  # Linters. clang-tidy skips system headers since 22, which makes it several times faster. It reads
  # the compiler headers in clang-22.
  - buildifier=8.5.1
  - clang-22=22.1.5
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - mypy=1.20.0
  - ruff=0.16.9
