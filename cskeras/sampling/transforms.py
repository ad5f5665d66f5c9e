"""Fast orthonormal transforms of square blocks, restricted to some of their coefficients."""

import numpy as np
import scipy.fft
from keras import ops

from cskeras.backend import exact_matmul, get_array_namespace
from cskeras.layers.tiles import merge_blocks, split_blocks
from cskeras.types import Array, Tensor


class BlockTransform:
    """Applies orthonormal patterns to arrays or tensors without forming them.

    Args:
        block_size: B.
        positions: The distinct indices of the coefficients to keep.
        length: The number of coefficients in the whole transform.
    """

    def __init__(self, block_size: int, positions: Array, length: int) -> None:
        self.block_size, self.positions = block_size, positions.astype("int32")
        # Every position that is not kept reads the zero that `adjoint` appends.
        self._sources = np.full(length, len(positions), "int32")
        self._sources[positions] = np.arange(len(positions))

    def forward(self, planes: Tensor) -> Tensor:
        """Map planes (N, H, W) of whole blocks to coefficients (N, rows, columns, rank)."""
        xp, side = get_array_namespace(planes), self.block_size
        blocks = split_blocks(planes[..., None], side)
        spectra = self._analyze(xp.reshape(blocks, (-1, side, side)))
        spectra = xp.reshape(spectra, (*xp.shape(blocks)[:-1], len(self._sources)))
        return xp.take(spectra, self.positions, axis=-1)

    def adjoint(self, coefficients: Tensor) -> Tensor:
        """Apply the transpose of `forward`."""
        xp, side = get_array_namespace(coefficients), self.block_size
        padded = xp.concatenate([coefficients, 0 * coefficients[..., :1]], axis=-1)
        spectra = xp.take(padded, self._sources, axis=-1)
        blocks = self._synthesize(xp.reshape(spectra, (-1, len(self._sources) // side, side)))
        blocks = xp.reshape(blocks, (*xp.shape(coefficients)[:-1], side**2))
        return merge_blocks(blocks, side)[..., 0]

    def compute_variances(self, spectrum: Array) -> Array:
        """Return each coefficient's variance, given those of a block's DCT coefficients (B, B)."""
        raise NotImplementedError

    def _analyze(self, blocks: Tensor) -> Tensor:
        """Map blocks (n, B, B) to all their coefficients, (n, length / B, B)."""
        raise NotImplementedError

    def _synthesize(self, spectra: Tensor) -> Tensor:
        """Apply the transpose of `_analyze`."""
        raise NotImplementedError


class SeparableTransform(BlockTransform):
    """Position B·v + u is the outer product of rows v and u of an orthonormal (B, B) matrix."""

    def __init__(self, rows: Array, positions: Array) -> None:
        super().__init__(len(rows), positions, rows.size)
        self.rows = rows.astype("float32")

    def compute_variances(self, spectrum: Array) -> Array:
        energies = scipy.fft.dct(self.rows, norm="ortho") ** 2
        return (energies @ spectrum @ energies.T).ravel()[self.positions]

    def _analyze(self, blocks: Tensor) -> Tensor:
        return self._multiply_both_axes(blocks, self.rows.T)

    def _synthesize(self, spectra: Tensor) -> Tensor:
        return self._multiply_both_axes(spectra, self.rows)

    def _multiply_both_axes(self, blocks: Tensor, matrix: Array) -> Tensor:
        xp, side = get_array_namespace(blocks), self.block_size
        for _ in range(2):
            products = exact_matmul(xp.reshape(blocks, (-1, side)), matrix)
            blocks = xp.swapaxes(xp.reshape(products, (-1, side, side)), 1, 2)
        return blocks


class FourierTransform(BlockTransform):
    """Position B·v + u is cos θ, and B² more is sin θ, for θ = 2π(v·row + u·column) / B.

    `positions` must hold at most one of two conjugate frequencies, and no sine that is zero.

    Attributes:
        norms: The norm of the cosine or sine at each of the 2B² positions, as (2B, B).
    """

    def __init__(self, block_size: int, positions: Array) -> None:
        super().__init__(block_size, positions, 2 * block_size**2)
        is_real = 2 * np.arange(block_size) % block_size == 0
        norms = np.where(np.outer(is_real, is_real), block_size, block_size / np.sqrt(2))
        self.norms = np.tile(norms, (2, 1)).astype("float32")
        dft = scipy.fft.fft(np.eye(block_size, dtype="float32"))
        self._dft_matrix = np.block([[dft.real, dft.imag], [-dft.imag, dft.real]])

    def compute_variances(self, spectrum: Array) -> Array:
        # Each pattern is a sum of two outer products, by the angle addition formulas.
        waves = scipy.fft.dct(scipy.fft.fft(np.eye(self.block_size)), norm="ortho")
        cosines, sines, products = waves.real**2, waves.imag**2, waves.real * waves.imag
        cross_term = 2 * products @ spectrum @ products.T
        variances = np.r_[
            cosines @ spectrum @ cosines.T + sines @ spectrum @ sines.T - cross_term,
            sines @ spectrum @ cosines.T + cosines @ spectrum @ sines.T + cross_term,
        ]
        return (variances / self.norms**2).ravel()[self.positions].astype("float32")

    def _analyze(self, blocks: Tensor) -> Tensor:
        xp = get_array_namespace(blocks)
        real, imaginary = self._compute_dft(blocks, 0 * blocks)
        return xp.divide(xp.concatenate([real, -imaginary], axis=1), self.norms)

    def _synthesize(self, spectra: Tensor) -> Tensor:
        spectra = get_array_namespace(spectra).divide(spectra, self.norms)
        return self._compute_dft(spectra[:, : self.block_size], spectra[:, self.block_size :])[0]

    def _compute_dft(self, real: Tensor, imaginary: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the 2-D DFT: the FFT for arrays; matrix products for tensors, for ONNX export."""
        if isinstance(real, np.ndarray):
            spectra = scipy.fft.fft2(real + 1j * imaginary)
            return spectra.real, spectra.imag
        for _ in range(2):
            products = exact_matmul(ops.concatenate([real, imaginary], axis=-1), self._dft_matrix)
            real, imaginary = ops.split(ops.swapaxes(products, 1, 2), 2, axis=1)
        return real, imaginary
