import pytest

from depthsal.errors import UsageError
from depthsal.training.checkpoint import Checkpoint
from depthsal.training.optimiser import build_optimiser, set_learning_rate
from depthsal.training.recipe import RECIPE_DIRECTORY, RUNTIME_KEYS, load_recipe


@pytest.mark.parametrize("name", ["icnet", "cpfp", "icnet-lite", "cpfp-lite", "accurate", "fast"])
def test_each_model_has_bundled_recipe(name):
    assert load_recipe(name).model == name


@pytest.mark.parametrize(
    "name", ["accurate", "fast", "refiner", "refiner-lite", "icnet-lite", "cpfp-lite"]
)
def test_bundled_checkpoint_matches_bundled_recipe(name):
    stored = Checkpoint.find(name).info.recipe
    command_line_keys = {"init", "encoder_only", "precision", "data"}
    assert stored.describe_changes(load_recipe(name), RUNTIME_KEYS | command_line_keys) == []
    entries = [entry.model_copy(update={"near": None}) for entry in stored.data]
    assert entries == list(load_recipe(name).data)


def test_fine_tune_recipe_inherits_network_of_init():
    base = load_recipe("fast", ["backbone=resnet18", "size=96", "pretrained=false"])
    fine_tuned = load_recipe("fine-tune", ["init=run"], {"run": base}.get)
    assert (fine_tuned.variant, fine_tuned.pretrained) == (base.variant, False)
    assert not load_recipe("fast", ["init=run"], {"run": base}.get).pretrained


def test_load_recipe_resolves_paths_against_recipe_directory(tmp_path):
    (tmp_path / "r.toml").write_text(
        'model = "fast"\ninit = "runs/a"\n[[data]]\nfolder = "A"\nnames = "a.txt"\n'
        '[[data]]\nfolder = "B"\nnames = "nlpr-train-700"\n'
    )
    recipe = load_recipe(str(tmp_path / "r.toml"))
    assert recipe.init == str(tmp_path / "runs" / "a")
    assert [(entry.folder, entry.names) for entry in recipe.data] == [
        (str(tmp_path / "A"), str(tmp_path / "a.txt")),
        (str(tmp_path / "B"), "nlpr-train-700"),
    ]


@pytest.mark.parametrize(
    ("name", "step_count", "decay_step", "accumulate", "pixel_count", "decay"),
    [("icnet", 25_000, 12_500, 8, 288**2, 1e-4), ("cpfp", 10_000, 7_000, 10, 100_000, 5e-4)],
)
def test_paper_recipes_match_published_schedules(
    name, step_count, decay_step, accumulate, pixel_count, decay
):
    recipe = load_recipe(name)
    assert (recipe.updates, recipe.batch, recipe.accumulate) == (step_count, 1, accumulate)
    rates = [
        recipe.get_learning_rate(step) / pixel_count
        for step in (0, decay_step - 1, decay_step, step_count - 1)
    ]
    assert rates == pytest.approx([1e-7, 1e-7, 1e-8, 1e-8], rel=1e-4, abs=0)
    assert recipe.weight_decay * pixel_count == pytest.approx(decay, rel=1e-4)


def test_icnet_learning_rate_multipliers():
    recipe = load_recipe("icnet", ["model=icnet-lite", "size=64"])
    network = recipe.variant.build(pretrained=False)
    optimiser = build_optimiser(network, recipe)
    set_learning_rate(optimiser, 1)
    groups = {p: group for group in optimiser.param_groups for p in group["params"]}
    settings = {
        n: (groups[p]["lr"], groups[p]["weight_decay"] > 0) for n, p in network.named_parameters()
    }
    assert settings["encoder.0.0.weight"] == settings["combinations.0.gate.0.weight"] == (1, True)
    assert settings["conversion.correlation.0.weight"] == settings["head.weight"] == (10, True)
    assert settings["head.bias"] == settings["decoder.0.0.0.bias"] == (20, False)
    assert settings["decoder.0.4.weight"] == (10, True)  # a transposed convolution
    norms = ["decoder.0.0.1", "conversion.correlation.1", "combinations.0.gate.1"]
    names = [f"{norm}.{parameter}" for norm in norms for parameter in ("weight", "bias")]
    assert {settings[name] for name in names} == {(1, False)}


def test_linear_schedule_known_values():
    recipe = load_recipe("fast", ["updates=10", "warmup=2", "decay_from=0.6", "rate=1"])
    rates = [recipe.get_learning_rate(step) for step in range(10)]
    assert rates == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_overrides_are_parsed_as_field_types():
    recipe = load_recipe(
        "fast", ["rate = 3e-4", "pretrained=false", "side_weights=[1, 2, 3]", "teacher="]
    )
    assert (recipe.rate, recipe.pretrained, recipe.teacher) == (3e-4, False, None)
    assert recipe.side_weights == (1, 2, 3)


def test_load_recipe_accepts_bom_and_crlf(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(
        (RECIPE_DIRECTORY / "icnet.toml").read_text("utf-8"), "utf-8-sig", newline="\r\n"
    )
    assert load_recipe(str(path)) == load_recipe("icnet")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('model = "fast"\nupdats = 3', "unknown key 'updats' .did you mean 'updates'"),
        ("updates = 3", "'model' is missing"),
        ('model = "icnett"', "did you mean 'icnet'"),
        ('model = "fast"\nrate = -1', "rate = -1"),
        ('model = "fast"\nrate = nan', "rate = nan"),
        ('model = "icnet"\nsize = 100', "multiple of 16"),
        ('model = "cpfp"\naugment = "flip"', "batch must be 1"),
        ('model = "icnet"\nside_weights = [1]', "must have 5 values"),
        ('format = 2\nmodel = "fast"', "format = 2"),
        ('model = "icnet"\nsubpixel = true', "icnet does not support subpixel"),
        ('model = "fast"\ntoken_weight = 1', "token_head = true"),
        ('model = "fast"\ndata = ["a"]', r"must be a \[\[data\]\] table"),
        ('model = "fast"\n[[data]]\nshare = 1', r"'folder' is missing in \[\[data\]\] table 1"),
        ('model = "fast"\n[[data]]\nfolder = "a"\nshare = 70', "share = 70 in"),
        ('model = "fast"\n[[data]]\nfolder = "a"\nshar = 1', "did you mean 'share'"),
        ('model = "fast"\n[[data]]\nfolder = "a"\nrate = 1', "must precede"),
        ("model = fast", "not valid UTF-8 TOML.*line 1"),
    ],
)
def test_invalid_recipe_error_names_cause(tmp_path, text, cause):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        load_recipe(str(tmp_path / "r.toml"))


@pytest.mark.parametrize(
    ("text", "models"),
    [
        ('["fast", "accurate"]', ("fast", "accurate")),
        ("[ fast, 'a b',]", ("fast", "a b")),
        ("[]", ()),
    ],
)
def test_list_override_accepts_toml_syntax(text, models):
    assert load_recipe("refiner", [f"coarse_models={text}"]).coarse_models == models


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("lr", "rate"),
        ("LR", "rate"),
        ("learning-rate", "rate"),
        ("epochs", "updates"),
        ("steps", "updates"),
        ("batch_size", "batch"),
        ("num_workers", "workers"),
        ("optimizer", "optimiser"),
    ],
)
def test_common_name_error_names_recipe_key(name, key):
    with pytest.raises(UsageError, match=rf"unknown key '{name}' \((use|did you mean) '{key}'"):
        load_recipe("icnet", [f"{name}=1"])
