"""A pydicom decoding plugin for lossless JPEG and JPEG-LS, through imagecodecs.

pydicom's usual plugin for lossless JPEG is under the GPL. It looks for the names in this module.
"""

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_PLUGIN = "structnoise"

DECODER_DEPENDENCIES = dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1, *_JPEG_LS), ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in _JPEG_LS:
        pixels = imagecodecs.jpegls_decode(data)
    else:
        # The same colour space in and out, since pydicom converts it by the DICOM header.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", int(pixels.shape[-1] != runner.samples_per_pixel))
    return pixels.astype(f"<u{runner.bits_allocated // 8}").tobytes()


def plugin_for(syntax: uid.UID) -> str:
    """The `decoding_plugin` to ask pydicom for. An empty name leaves the choice to it."""
    return _PLUGIN if is_available(syntax) else ""


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin(_PLUGIN, (__name__, "decode_frame"))
