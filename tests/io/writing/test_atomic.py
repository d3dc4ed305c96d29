import pytest

from depthsal.io.pairing.matching import list_files
from depthsal.io.writing.atomic import replace_atomically


def test_replace_atomically_hides_partial_file_and_keeps_default_mode(tmp_path):
    target = tmp_path / "写真 é" / "猫.png"
    with replace_atomically(target) as path:
        path.write_text("new")
        assert path.suffix == ".png"
        assert list_files(target.parent) == []
    assert list(target.parent.iterdir()) == [target]
    (tmp_path / "reference").touch()
    assert target.stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_replace_atomically_keeps_old_file_on_interrupt(tmp_path):
    target = tmp_path / "a.png"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(target) as path:
        path.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
