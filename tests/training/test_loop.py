import pickle
import shutil
import socket
import subprocess
import sys
from functools import partial

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_datasets import make_tiny_recipe, write_toy_dataset

from depthsal.errors import DepthsalError, UsageError
from depthsal.networks.contract import count_inference_parameters
from depthsal.training import loop, losses
from depthsal.training.checkpoint import BEST_FILENAME, CHECKPOINT_FILENAME, Checkpoint
from depthsal.training.data import open_dataset
from depthsal.training.loop import train
from depthsal.training.recipe import load_recipe
from depthsal.training.run import LOCK_FILENAME
from depthsal.training.tasks import get_task

ONE_STEP_MINUTES = 1e-9  # a time limit that stops `train` after one step


@pytest.fixture
def datasets(tmp_path):
    return [
        open_dataset(write_toy_dataset(tmp_path / "measured")),
        open_dataset(write_toy_dataset(tmp_path / "rgb-only", count=3, depth=None, seed=1)),
    ]


def has_same_weights(first_path, second_path):
    a, b = Checkpoint.read(first_path).weights, Checkpoint.read(second_path).weights
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "fast", "early_size": 32, "early_share": 0.5},
        # Dropout, momentum and accumulation
        {"model": "icnet", "width": 0.03, "optimiser": "sgd", "accumulate": 2, "augment": "five"},
    ],
)
def test_resumed_run_equals_uninterrupted_run(tmp_path, datasets, settings):
    settings = settings | {"threads": 1}  # a worker would otherwise change the thread count
    train(make_tiny_recipe(**settings), datasets, tmp_path / "uninterrupted")
    resumed, one_step = tmp_path / "resumed", make_tiny_recipe(**settings, minutes=ONE_STEP_MINUTES)
    assert train(one_step, datasets, resumed).update == 1
    assert not has_same_weights(resumed, tmp_path / "uninterrupted")
    torch.manual_seed(123)
    train(one_step, datasets, resumed, resume=True)
    with_worker = make_tiny_recipe(**settings, workers=1)
    assert train(with_worker, datasets, resumed, resume=True).update == 4
    assert has_same_weights(resumed, tmp_path / "uninterrupted")


def test_resume_allows_more_steps_until_decay_starts(tmp_path, datasets):
    train(make_tiny_recipe(updates=5), datasets, tmp_path / "uninterrupted")
    train(make_tiny_recipe(updates=3, minutes=ONE_STEP_MINUTES), datasets, tmp_path / "longer")
    train(make_tiny_recipe(updates=5), datasets, tmp_path / "longer", resume=True)
    assert has_same_weights(tmp_path / "longer", tmp_path / "uninterrupted")
    with pytest.raises(UsageError, match="updates was 5 and is now 50"):
        train(make_tiny_recipe(updates=50), datasets, tmp_path / "longer", resume=True)


def test_seed_and_stored_recipe_determine_weights(tmp_path, datasets):
    train(make_tiny_recipe(updates=1, seed=5), datasets, tmp_path / "a")
    train(load_recipe(str(tmp_path / "a" / "recipe.toml")), datasets, tmp_path / "b")
    train(make_tiny_recipe(updates=1, seed=6), datasets, tmp_path / "c")
    assert has_same_weights(tmp_path / "a", tmp_path / "b")
    assert not has_same_weights(tmp_path / "a", tmp_path / "c")


def test_train_reduces_loss_logs_events_and_saves_best_weights(tmp_path, datasets):
    recipe = make_tiny_recipe(model="fast", updates=40, batch=8, rate=5e-3, no_depth=0)
    train(recipe, datasets[:1], tmp_path / "run", validation=datasets[0])
    events = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    first, last = (event.value for event in events.Scalars("loss/map"))
    assert last < first / 2
    assert events.Images("examples")[0].width == 4 * 64
    network = Checkpoint.read(tmp_path / "run").build_network()
    validate = partial(get_task(recipe).validate, dataset=datasets[0])
    score = validate(network)
    before, after = events.Scalars("validation/s_measure")
    assert (before.step, after.step, after.value) == (0, 40, pytest.approx(score, abs=1e-4))
    assert before.value < 0.8 < score
    assert Checkpoint.read_best(tmp_path / "run").info.update == 40

    # Fine-tuning on inverted masks lowers the score, so the initial weights remain the best.
    for path in (write_toy_dataset(tmp_path / "inverted") / "GT").iterdir():
        Image.open(path).point(lambda value: 255 - value).save(path)
    inverted_datasets = [open_dataset(tmp_path / "inverted", polarity="bright")]
    fine_tuning = recipe.model_copy(update={"init": str(tmp_path / "run"), "updates": 6})
    first_step = fine_tuning.model_copy(update={"minutes": ONE_STEP_MINUTES})
    train(first_step, inverted_datasets, tmp_path / "tuned", validation=datasets[0])
    train(fine_tuning, inverted_datasets, tmp_path / "tuned", validation=datasets[0], resume=True)
    assert validate(Checkpoint.read(tmp_path / "tuned").build_network()) < score
    best = Checkpoint.find(str(tmp_path / "tuned"))
    assert validate(best.build_network()) >= score


def test_resume_without_validation_makes_latest_weights_best(tmp_path, datasets):
    run = tmp_path / "run"
    train(make_tiny_recipe(minutes=ONE_STEP_MINUTES), datasets, run, validation=datasets[0])
    assert (run / BEST_FILENAME).exists()
    train(make_tiny_recipe(), datasets, run, resume=True)
    assert Checkpoint.read_best(run).info.update == 4


def test_corrupt_validation_image_loses_no_training(tmp_path, datasets, monkeypatch):
    validation = open_dataset(write_toy_dataset(tmp_path / "val", depth=None))
    image_path = validation.samples[2].image
    contents = image_path.read_bytes()
    image_path.write_bytes(contents[:200])
    with pytest.raises(DepthsalError, match=r"2\.png"):
        train(make_tiny_recipe(), datasets, tmp_path / "run", validation=validation)
    assert not (tmp_path / "run").exists()

    image_path.write_bytes(contents)
    monkeypatch.setattr(
        loop, "set_learning_rate", lambda *_: image_path.write_bytes(contents[:200])
    )
    with pytest.raises(DepthsalError, match=r"2\.png"):
        train(make_tiny_recipe(validate_every=2), datasets, tmp_path / "run", validation=validation)
    assert Checkpoint.read(tmp_path / "run").info.update == 2


def test_locked_run_directory_is_rejected_until_owner_exits(tmp_path, datasets):
    run = tmp_path / "run"
    train(make_tiny_recipe(minutes=ONE_STEP_MINUTES), datasets, run)
    (partial_file := run / ".partial-1.safetensors").touch()
    script = (
        "import filelock, sys; (a := filelock.FileLock(sys.argv[1])).acquire(); print(); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script, run / LOCK_FILENAME], **pipes) as owner:
        owner.stdout.readline()
        with pytest.raises(UsageError, match="another run is training"):
            train(make_tiny_recipe(), datasets, run, resume=True)
        assert partial_file.exists()
        owner.kill()
    assert train(make_tiny_recipe(), datasets, run, resume=True).update == 4


def test_train_holds_lock_on_run_directory(tmp_path, datasets, monkeypatch):
    def start_second_run(*_):
        train(make_tiny_recipe(), datasets, tmp_path / "run", resume=True)

    monkeypatch.setattr(loop, "set_learning_rate", start_second_run)
    with pytest.raises(UsageError, match="another run is training"):
        train(make_tiny_recipe(), datasets, tmp_path / "run")


@pytest.mark.parametrize("modality", ["RGB", "depth", "GT"])
def test_resume_accepts_moved_dataset_and_rejects_changed_files(tmp_path, datasets, modality):
    run = tmp_path / "run"
    train(make_tiny_recipe(minutes=ONE_STEP_MINUTES), datasets[:1], run)
    moved = shutil.move(tmp_path / "measured", tmp_path / "moved")
    train(make_tiny_recipe(minutes=ONE_STEP_MINUTES), [open_dataset(moved)], run, resume=True)
    shutil.copy(moved / modality / "0.png", moved / modality / "1.png")
    with pytest.raises(UsageError, match="contents of some files changed"):
        train(make_tiny_recipe(), [open_dataset(moved)], run, resume=True)


def test_resume_requires_same_teacher_and_init(tmp_path, datasets):
    first, second, moved, run = (tmp_path / name for name in ("first", "second", "moved", "run"))
    for seed, directory in enumerate([first, second]):
        train(make_tiny_recipe(updates=1, seed=seed), datasets, directory)

    def train_one_step(init, teacher, resume=True):
        recipe = make_tiny_recipe(minutes=ONE_STEP_MINUTES, init=str(init), teacher=str(teacher))
        return train(recipe, datasets, run, resume=resume).update

    assert train_one_step(first, first, resume=False) == 1
    with pytest.raises(UsageError, match="different --init"):
        train_one_step(second, first)
    first.rename(moved)
    assert train_one_step(first, moved) == 2
    assert train_one_step(moved, moved) == 3
    shutil.copy(second / CHECKPOINT_FILENAME, moved)
    with pytest.raises(UsageError, match="different teacher"):
        train_one_step(moved, moved)


def test_init_without_subpixel_initialises_subpixel_network(tmp_path, datasets):
    baseline, extended = tmp_path / "baseline", tmp_path / "extended"
    train(make_tiny_recipe(model="fast", updates=1), datasets, baseline)
    recipe = make_tiny_recipe(
        model="fast", updates=1, rate=1e-12, subpixel=True, init=str(baseline)
    )
    train(recipe, datasets, extended)
    inputs = torch.randn(2, 3, 64, 64), torch.rand(2, 2, 64, 64)
    before, after = (
        Checkpoint.read(run).build_network().train()(*inputs) for run in (baseline, extended)
    )
    torch.testing.assert_close(after.sides, before.sides)
    assert (
        torch.corrcoef(torch.stack([before.logits.flatten(), after.logits.flatten()]))[0, 1] > 0.9
    )
    with pytest.raises(UsageError, match="subpixel = true"):
        train(make_tiny_recipe(model="fast", init=str(extended)), datasets, tmp_path / "back")


def test_accelerator_uses_cpu_instead_of_mps(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(loop, "Accelerator", lambda **settings: settings)
    for device, on_cpu in {"mps": True, "cuda": False}.items():
        monkeypatch.setattr(torch.accelerator, "current_accelerator", partial(torch.device, device))
        assert loop._create_accelerator(make_tiny_recipe())["cpu"] == on_cpu


def test_empty_mask_and_constant_depth_yield_finite_weights(tmp_path):
    directory = write_toy_dataset(tmp_path / "degenerate")
    Image.new("L", (64, 48)).save(directory / "GT" / "0.png")
    Image.new("L", (64, 48), 90).save(directory / "depth" / "1.png")
    train(make_tiny_recipe(updates=20), [open_dataset(directory)], tmp_path / "run")
    assert all(t.isfinite().all() for t in Checkpoint.read(tmp_path / "run").tensors.values())


@pytest.mark.parametrize(
    "corrupt_loss", [lambda x: x * torch.nan, lambda x: (x - x.detach()).sqrt()]
)
def test_nan_loss_or_gradient_preserves_last_checkpoint(
    tmp_path, datasets, monkeypatch, corrupt_loss
):
    run = tmp_path / "run"
    train(make_tiny_recipe(minutes=ONE_STEP_MINUTES), datasets, run)
    last_checkpoint = Checkpoint.read(run)

    def compute_losses(outputs, *_):
        return {"map": corrupt_loss(outputs.logits.mean())}

    monkeypatch.setattr(losses, "compute_saliency_losses", compute_losses)
    with pytest.raises(DepthsalError, match="NaN"):
        train(make_tiny_recipe(checkpoint_minutes=0), datasets, run, resume=True)
    torch.testing.assert_close(
        Checkpoint.read(run).tensors, last_checkpoint.tensors, rtol=0, atol=0
    )


def test_kill_during_save_preserves_last_checkpoint(tmp_path, datasets):
    run = tmp_path / "run"
    train(make_tiny_recipe(minutes=ONE_STEP_MINUTES), datasets, run)
    before = (run / CHECKPOINT_FILENAME).read_bytes()
    script = (
        "import os, sys, pathlib; from depthsal.training.checkpoint import *;"
        "os.fsync = lambda file: (os.ftruncate(file, 1000), os._exit(9));"
        "path = pathlib.Path(sys.argv[1]); Checkpoint.read(path).write(path)"
    )
    assert subprocess.run([sys.executable, "-c", script, run / CHECKPOINT_FILENAME]).returncode == 9
    assert (run / CHECKPOINT_FILENAME).read_bytes() == before
    assert train(make_tiny_recipe(), datasets, run, resume=True).update == 4
    assert not list(run.glob(".partial*"))


def test_train_rejects_overwriting_or_changing_existing_run(tmp_path, datasets):
    run = tmp_path / "run"
    train(make_tiny_recipe(minutes=ONE_STEP_MINUTES), datasets, run)
    before = (run / CHECKPOINT_FILENAME).read_bytes()
    with pytest.raises(UsageError, match="--resume"):
        train(make_tiny_recipe(), datasets, run)
    with pytest.raises(UsageError, match=r"rate was 0\.001 and is now 0\.5"):
        train(make_tiny_recipe(rate=0.5), datasets, run, resume=True)
    with pytest.raises(UsageError, match=r"different data.*rgb-only \(3 images\)"):
        train(make_tiny_recipe(), datasets[:1], run, resume=True)
    with pytest.raises(UsageError, match="is not empty"):
        train(make_tiny_recipe(), datasets, tmp_path / "rgb-only")
    assert (run / CHECKPOINT_FILENAME).read_bytes() == before


@pytest.mark.parametrize("workers", [0, 1])
def test_truncated_image_is_reported_without_traceback(tmp_path, datasets, workers):
    image_path = tmp_path / "rgb-only" / "RGB" / "2.png"
    image_path.write_bytes(image_path.read_bytes()[:200])
    with pytest.raises(DepthsalError, match=r"2\.png") as exception_info:
        train(make_tiny_recipe(workers=workers), datasets, tmp_path / "run")
    assert "Traceback" not in str(exception_info.value)


def test_student_learns_from_teacher_and_inherits_its_datasets(tmp_path, datasets):
    train(make_tiny_recipe(updates=1), datasets[:1], tmp_path / "teacher")
    teacher = str(tmp_path / "teacher")
    info = train(make_tiny_recipe(updates=2, teacher=teacher), datasets[1:], tmp_path / "student")
    train(make_tiny_recipe(updates=2), datasets[1:], tmp_path / "no-teacher")
    assert [dataset.name for dataset in info.all_datasets] == ["measured", "rgb-only"]
    assert not has_same_weights(tmp_path / "student", tmp_path / "no-teacher")
    with pytest.raises(UsageError, match="cannot be the teacher"):
        train(make_tiny_recipe(model="fast", teacher=teacher), datasets, tmp_path / "other")


def test_token_distillation_head_is_excluded_from_parameter_count_and_export(tmp_path, datasets):
    teacher, other = tmp_path / "teacher", tmp_path / "other"
    train(make_tiny_recipe(model="accurate", backbone=None, size=56, updates=1), datasets, teacher)
    student = {"model": "fast", "updates": 1, "token_head": True, "teacher": str(teacher)}
    train(make_tiny_recipe(**student), datasets, other)
    train(make_tiny_recipe(**student, token_weight=1), datasets, tmp_path / "distilled")
    assert not has_same_weights(tmp_path / "distilled", other)
    baseline = make_tiny_recipe(model="fast").variant.build(pretrained=False)
    network = Checkpoint.read(other).build_network()
    assert count_inference_parameters(network) == count_inference_parameters(baseline)
    stripped = Checkpoint.read(other).strip_for_distribution()
    assert stripped.weights.keys() == baseline.state_dict().keys()
    assert stripped.build_network().token_head
    recipe = make_tiny_recipe(**student | {"teacher": str(other)}, token_weight=1)
    with pytest.raises(UsageError, match="requires an accurate teacher"):
        train(recipe, datasets, tmp_path / "rejected")


def make_torchrun_command():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    return [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}"]


def test_distributed_training_supports_unused_parameters(tmp_path, datasets):
    recipes = [
        make_tiny_recipe(model="fast", contrast_weight=0, updates=2, batch=4, accumulate=2),
        make_tiny_recipe(model="cpfp-lite-b", updates=2, batch=4),
        make_tiny_recipe(model="cpfp-lite-b-c", updates=2, batch=4),
    ]
    (tmp_path / "jobs").write_bytes(pickle.dumps((recipes, datasets)))
    (tmp_path / "script.py").write_text(
        "import pickle, pathlib; from depthsal.training.loop import train\n"
        "recipes, datasets = pickle.loads(pathlib.Path('jobs').read_bytes())\n"
        "for recipe in recipes: train(recipe, datasets, pathlib.Path(recipe.model))\n"
    )
    subprocess.run([*make_torchrun_command(), "script.py"], cwd=tmp_path, check=True, timeout=300)
    assert [Checkpoint.read(tmp_path / r.model).info.update for r in recipes] == [2, 2, 2]


def test_distributed_training_matches_single_process(tmp_path, datasets):
    """This network has neither batch norm nor dropout, so only rounding errors may differ."""
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        'model = "cpfp"\nbackbone = "vgg11"\nwidth = 0.06\npretrained = false\nsize = 32\n'
        'updates = 3\nbatch = 4\naccumulate = 2\noptimiser = "sgd"\nrate = 0.02\nwarmup = 0\n'
        "contrast_weight = 0.01\nlog_every = 1\n"
    )
    train(load_recipe(str(recipe)), datasets, tmp_path / "one")
    command = [*make_torchrun_command(), "-m", "depthsal", "train", recipe]
    command += ["--data", tmp_path / "measured", tmp_path / "rgb-only", "-o", tmp_path / "two"]
    subprocess.run([*command, "--minutes", str(ONE_STEP_MINUTES)], check=True, timeout=300)
    assert Checkpoint.read(tmp_path / "two").info.update == 1
    subprocess.run([*command, "--resume"], check=True, timeout=300)

    def read_losses(run):
        events = EventAccumulator(str(tmp_path / run / "tensorboard")).Reload()
        return [event.value for event in events.Scalars("loss/map")]

    assert len(read_losses("two")) == 3
    assert read_losses("two") == pytest.approx(read_losses("one"), abs=1e-4)
    weights = (Checkpoint.read(tmp_path / run).weights for run in ("one", "two"))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
