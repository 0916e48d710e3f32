exports_files(["prefix.sh"] + glob(["*.yml"]))
