"""Files that are made for other people hold none of the author's remarks, and keep their permissions."""

import os
import runpy
import stat
import zipfile

import pytest

import symop as so
import symop.tensor as st

MODEL = '''
import symop as so, symop.tensor as st
from tests.helpers import Double

class Copy(so.COp, Double):
    c_template, c_inputs, c_outputs = TEMPLATE, ("x",), ("out",)

x, z = st.vector("x"), st.matrix("z")  # a private remark
i = st.vector("i", dtype="int64")
y = st.exp(x)[i].sum()  # a private remark
y += st.check(x, x > 0, "item #1 isn't positive").max()  # it's "private"
y += (x  # a private remark
      @ z).sum()#private
y += len("""
""") * st.sin(x[3]) # private """
saved = so.function([x, i, z], [y, so.grad(y, x)], target="numpy")
exported = so.function([x, i, z], [y, Copy()(x)], target="numpy")
'''
TEMPLATE = """/* A private remark,
   on two lines. */
static int SO_OWN(run)(const so_args *args) {
    if (args->x.shape[0] == '"') return SO_FAIL(args, "/* kept */ // too"); // it's private
    return/* private */0;
}
"""


def test_comments_and_folders_do_not_ship(tmp_path):
    (home := tmp_path / "private").mkdir()
    (home / "model.py").write_text(MODEL)
    (home / "copy.c").write_text(TEMPLATE)
    model = runpy.run_path(str(home / "model.py"), {"TEMPLATE": home / "copy.c"})
    model["exported"].export(tmp_path / "out", "model")
    text = "".join(path.read_text() for path in (tmp_path / "out").rglob("*.*"))
    for remark in ("private remark", "s private", '"private', "#private", "# private", "/* private"):
        assert remark not in text.replace("\\", "")
    assert str(tmp_path) not in text and os.path.dirname(so.__file__) not in text
    assert "y = st.exp(x)[i].sum()" in text and "isn't positive\").max()" in text.replace("\\", "")
    assert (
        '#line 1 "copy.c"\n/*\n*/\nstatic' in text and '"/* kept */ // too"' in text and "return 0;" in text
    )

    model["saved"].save(tmp_path / "saved")
    with zipfile.ZipFile(tmp_path / "saved") as archive:
        assert not any(b"private" in archive.read(name) for name in archive.namelist())


WRITERS = {
    "report": lambda f, folder: f.report(folder / "model.c"),
    "save": lambda f, folder: f.save(folder / "model.c"),
    "export": lambda f, folder: f.export(folder, "model"),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_replaced_file_keeps_its_mode_and_its_links(write, tmp_path):
    f = so.function([x := st.vector("x")], x + 1, target="numpy")
    path, elsewhere, usual = tmp_path / "model.c", tmp_path / "elsewhere", tmp_path / "usual"
    usual.touch()
    write(f, tmp_path)
    assert path.stat().st_mode == usual.stat().st_mode
    path.rename(elsewhere)
    path.symlink_to(elsewhere)
    for mode in (0o600, 0o666, 0o444):
        elsewhere.chmod(mode)
        os.utime(elsewhere, (0, 0))
        write(f, tmp_path)
        assert path.is_symlink() and stat.S_IMODE(elsewhere.stat().st_mode) == mode
        assert elsewhere.stat().st_mtime > 0

    path.unlink()
    os.mkfifo(path)
    with pytest.raises((OSError, so.FormatError), match="ordinary file|in the way"):
        write(f, tmp_path)
    assert path.is_fifo()
