"""Fourier transforms, complex numbers and frames."""

import numpy as np
import paddle
from paddle import fft, signal

PADDLE_3 = not paddle.__version__.startswith("2.")
X, IMAGE, Z = "n,3,t", "n,2,h,w -1:1", "n,3,t complex64"


class Windowed(paddle.nn.Layer):
    """Paddle cannot export stft with a window, so that is applied to the frames."""

    def __init__(self):
        super().__init__()
        self.register_buffer("window", paddle.to_tensor(np.hanning(17)[:16, None], "float32"))

    def forward(self, x):
        spectrum = fft.rfft(signal.frame(x.flatten(1), 16, 4) * self.window, axis=1)
        return spectrum, (spectrum.abs() ** 2 + 1).log(), spectrum.real(), paddle.as_real(spectrum)


def other_spectrograms(x):
    x = x.flatten(1)
    return (
        signal.stft(x, 8, 3, center=False, normalized=True, onesided=False),
        signal.stft(x, 12, pad_mode="constant").abs(),
    )


def masked_speech(x, mask):
    spectrum = signal.stft(x, 16, 4)
    masked = paddle.complex(spectrum.real() * mask, spectrum.imag() * mask)
    return signal.istft(masked, 16, 4), signal.istft(spectrum, 16, 4, length=30)


def from_polar(length, angle):
    spectrum = paddle.complex(length * angle.cos(), length * angle.sin())
    return signal.istft(spectrum, 16, 8, center=False), spectrum.angle()


def fourier_unit(x):
    """Mixes the channels of an image's spectrum, as networks for inpainting do."""
    pairs = paddle.as_real(fft.rfft2(x, norm="ortho"))
    return fft.irfft2(paddle.as_complex(paddle.nn.functional.relu(pairs.flip(1))), norm="ortho")


def real_transforms(x):
    forwards = [fft.rfft(x, norm=norm) for norm in ("backward", "forward", "ortho")]
    return *forwards, fft.fft(x), fft.ifft(x), fft.ihfft(x), fft.rfft(x, 4, 1), fft.fftn(x), fft.ihfft2(x)


def complex_transforms(z):
    return fft.fft(z), fft.ifft2(z), fft.irfft(z), fft.hfft(z), fft.irfft(z, 5, 1), fft.hfft2(z), fft.fft(z, 2, 1)


def arithmetic(z, x):
    w = paddle.complex(x, x[:, :1] * 2 + 0.5)
    return z + w, z - w, z * w, z / w, -z, z * 0.5 + 1, z.conj(), z.abs(), z.angle(), (z * 0.5).exp(), x.angle()


def moves(z):
    return z[:, 1], z.transpose([2, 0, 1]), z.reshape([0, -1]), z.sum(1), z.roll(1, 2), paddle.shape(z)


def joins(z):
    return paddle.concat([z, z.conj()], 1), paddle.stack([z, z], -1), paddle.split(z, [1, 2], 1), paddle.zeros_like(z)


def by_sizes(z):
    n, t = paddle.shape(z)[0], paddle.shape(z)[2]
    return z[:, :, 1 : t - 1], z.reshape([n * t, 3])


def writes(z, x):
    y = z * 2
    y[:, 0] = 1.5
    y[:, 2] = z[:, 1]
    mask = (x > 0).astype("float32")
    return (
        y,
        paddle.ones_like(z, "float32"),
        (z.conj() - z).astype("bool"),
        paddle.where(x > 0, z, y),
        z * mask,
        z.mean(1),
    )


def products(z, x):
    return paddle.matmul(z, x.astype("complex64"), transpose_y=True), z.astype("float32")


def literals(z):
    return z * 1j, z * paddle.to_tensor(np.complex64([1 + 2j])), 2 - z, z * z.real(), z.square(), z.log()


def iterated_phase(x):
    """Carries a spectrum through a loop, as the method of Griffin and Lim does."""
    spectrum = fft.rfft(x)
    for _ in range(paddle.shape(x)[0]):
        spectrum = fft.rfft(fft.irfft(spectrum).tanh())
    return spectrum.abs()


def frames(x):
    along, across = signal.frame(x, 4, 2), signal.frame(x.transpose([2, 0, 1]), 3, 1, axis=0)
    return along, across, signal.overlap_add(along, 3), signal.overlap_add(across, 1, axis=0)


PROGRAMS = {
    "spectrogram": (Windowed, "n,4,h -1:1"),
    "other_spectrograms": (other_spectrograms, "n,4,h -1:1"),
    "masked_speech": (masked_speech, "n,40", "n,9,11 0:1"),
    "from_polar": (from_polar, "n,9,5 0.5:2", "n,9,5"),
    "fourier_unit": (fourier_unit, IMAGE),
    "real_transforms": (real_transforms, "n,3,t -1:1"),
    "complex_transforms": (complex_transforms, f"{Z} -1:1"),
    "phases": (lambda x: fft.rfft(x).angle(), "n,6,h"),
    "shifted": (lambda x: fft.fftshift(fft.fft2(x), [2, 3]).abs(), IMAGE),
    "arithmetic": (arithmetic, Z, X),
    "moves": (moves, Z),
    "by_sizes": (by_sizes, Z),
    "products": (products, Z, X),
    "frames": (frames, X),
}
if PADDLE_3:
    PROGRAMS |= {
        "literals": (literals, Z),
        "joins": (joins, Z),
        "writes": (writes, Z, X),
        "iterated_phase": (iterated_phase, "n,8"),
    }
