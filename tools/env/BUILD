exports_files([
    "build.yml",
    "prefix.sh",
])
