"""The image prior, orthonormal operators, LMMSE estimates and noise estimation."""
