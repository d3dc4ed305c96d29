import json

from result_builders import read_pixels

IMAGE_OUTPUTS = ("map", "mask", "cutout", "overlay", "blur", "enhanced-depth")


def test_demo_writes_every_output_and_preserves_user_files(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = tmp_path / "demo"
    assert cli("demo")[0] == 0
    assert {read_pixels(directory / f"{name}.png").shape[:2] for name in IMAGE_OUTPUTS} == {
        (500, 741)
    }
    montage = (directory / "demo.jpg").read_bytes()
    assert len(montage) < 250_000
    motorcycle = max(
        json.loads((directory / "objects.json").read_text())["objects"], key=lambda obj: obj["area"]
    )
    assert 2.1 < motorcycle["distance"] < 2.7
    assert 1 < motorcycle["extent"][0] < 2

    assert cli("demo")[0] == 0
    assert (directory / "demo.jpg").read_bytes() == montage

    (directory / "mask.png").write_text("user content")
    status, _, stderr = cli("demo", "-o", directory)
    assert (status, (directory / "mask.png").read_text()) == (2, "user content")
    assert "mask.png" in stderr
