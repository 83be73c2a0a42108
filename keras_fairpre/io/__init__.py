"""Table files, image manifests and atomic outputs."""
