import socket
import sys

from result_builders import write_model

from depthsal.io import sources


def test_serve_reports_startup_errors(cli, tmp_path, monkeypatch):
    # The command lowers MAX_PIXELS globally; this restores it after the test.
    monkeypatch.setattr(sources, "MAX_PIXELS", sources.MAX_PIXELS)
    model = write_model(tmp_path / "cpfp-lite.onnx")
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        for options, status, expected_message in (
            ([], 1, f"cannot listen on 127.0.0.1:{port}"),
            (["--model", "cpfp-lite"], 2, "the same name"),
            (["--model", "nameless"], 2, "no weights are bundled"),
            (["--refiner", model], 2, "is not a refiner"),
            (["--refiner", "absent.onnx"], 1, "does not exist"),
        ):
            actual_status, _, stderr = cli("serve", "--port", port, "--model", model, *options)
            assert actual_status == status and expected_message in stderr


def test_serve_reports_missing_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    monkeypatch.delitem(sys.modules, "depthsal.web.app", raising=False)
    status, _, stderr = cli("serve", "--model", "nameless")
    assert status == 1 and "'.[web]'" in stderr
