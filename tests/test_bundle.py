"""Round trips of a model's files, and publishing."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from structnoise_infer import publishing
from structnoise_infer.errors import ModelError, OutputError
from structnoise_infer.frozen import manifest
from structnoise_infer.frozen.bundle import Bundle, pack_arrays, read_bundle
from structnoise_infer.ownership import FolderKind
from structnoise_infer.shipping import write_zip

FILES = st.dictionaries(st.sampled_from(["a.onnx", "b.npz", "README.md"]), st.binary(max_size=40))


@given(notes=st.text(), offset=st.floats(allow_nan=False, allow_infinity=False))
def test_a_manifest_survives_encoding(model, notes, offset):
    norm = replace(model.manifest.normalisation, offset=offset)
    changed = replace(model.manifest, notes=notes, normalisation=norm)
    assert manifest.decode(manifest.encode(changed), "model") == changed


@given(files=FILES, notes=st.text(max_size=9))
def test_a_bundle_survives_a_folder_and_a_zip(model, files, notes):
    sealed = Bundle.seal(replace(model.manifest, notes=notes), files, "model")
    with tempfile.TemporaryDirectory() as folder:
        sealed.write(Path(folder, "model"))
        write_zip(Path(folder, "model.zip"), sealed.contents())
        for name in ("model", "model.zip"):
            found = read_bundle(Path(folder, name))
            assert (found.files, found.fingerprint) == (files, sealed.fingerprint)


@given(data=st.data())
def test_any_flipped_bit_is_refused(model, data):
    sealed = Bundle.seal(model.manifest, {"a.onnx": b"weights"}, "model")
    name = data.draw(st.sampled_from(sorted(sealed.contents())))
    content = bytearray(sealed.contents()[name])
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    with tempfile.TemporaryDirectory() as folder:
        sealed.write(Path(folder, "model"))
        Path(folder, "model", name).write_bytes(content)
        with pytest.raises(ModelError):
            read_bundle(Path(folder, "model"))


def test_arrays_come_back_and_a_pickle_does_not(model):
    pickled = io.BytesIO()
    np.savez(pickled, value=np.array([{}], object))
    files = {"good.npz": pack_arrays({"value": np.arange(3.0)}), "bad.npz": pickled.getvalue()}
    sealed = Bundle.seal(model.manifest, files, "model")
    assert sealed.arrays("good.npz")["value"].tolist() == [0, 1, 2]
    with pytest.raises(ModelError, match=r"bad\.npz is damaged"):
        sealed.arrays("bad.npz")


def write_folder(final, text, then=lambda: None):
    with publishing.publishing(final, FolderKind("a test", lambda path: {"old", "new"})) as partial:
        partial.mkdir()
        (partial / text).touch()
        then()


def tree(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def test_a_folder_is_replaced_only_by_a_whole_successor(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    write_folder(tmp_path / "out", "old")
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path / "out", "half", interrupt)
    assert tree(tmp_path) == ["out", "out/old"]
    write_folder(tmp_path / "out", "new")
    assert tree(tmp_path) == ["out", "out/new"]


def test_a_blocked_rename_is_retried_and_a_lasting_one_restores_the_old(tmp_path, monkeypatch):
    write_folder(tmp_path / "out", "old")
    rename, blocked = Path.replace, [True] * 2

    def held_open(source, target):
        if (source / "new").exists() and blocked and blocked.pop():
            raise PermissionError(13, "in use")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", held_open)
    monkeypatch.setattr(publishing, "_RENAME_WAITS", (0, 0, 0))
    write_folder(tmp_path / "out", "new")
    assert tree(tmp_path) == ["out", "out/new"]
    write_folder(tmp_path / "out", "old")
    blocked += [True] * 99
    with pytest.raises(OutputError, match="in use"):
        write_folder(tmp_path / "out", "new")
    assert tree(tmp_path) == ["out", "out/old"]
