"""Changed copies of a model, sealed again so that their hashes hold."""

from msgspec.structs import replace

from structnoise_infer.frozen.bundle import Bundle


def write_variant(model, folder, files=None, **fields):
    """A copy with other manifest `fields` and other `files`, where None drops a file."""
    kept = {name: content for name, content in {**model.bundle.files, **(files or {})}.items() if content}
    Bundle.seal(replace(model.manifest, **fields), kept, str(folder)).write(folder)
    return folder


def assert_refused(finished, *words, code=1):
    assert (finished.code, finished.out) == (code, "")
    assert finished.err.startswith("error: ")
    assert finished.err.count("\n") == 1
    for word in words:
        assert word in finished.err
