"""Makes the files of a release: a self-contained tarball and wheel, and the Debian package."""
