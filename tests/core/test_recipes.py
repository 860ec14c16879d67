from fractions import Fraction

import pytest

from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.recipe import load_recipe, shipped_recipes
from labelfactory.core.times import parse_rate, parse_time


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "recipe.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_recipe(tmp_path / "recipe.yaml")

    return write_and_load


@pytest.mark.parametrize("name", shipped_recipes())
def test_dense_settings_have_the_same_fingerprint_once_they_are_stored(name):
    given = load_recipe(name).dense
    stored = given.model_validate_json(given.model_dump_json())
    assert fingerprint(given.model_dump()) == fingerprint(stored.model_dump())


def test_shipped_recipes_name_the_models_that_the_manual_promises():
    recipes = {name: load_recipe(name) for name in shipped_recipes()}
    summary = {
        name: (r.proposer.kind, "blip2" in (r.captioner.model or ""), r.deciding.method) for name, r in recipes.items()
    }
    assert summary == {
        "default": ("owlvit", False, "fused"),
        "grounding-dino": ("grounding-dino", True, "fused"),
        "hand-over": ("owlvit", False, "fused"),
        "paper": ("glip", True, "cosine"),
        "thorough": ("owlvit", False, "fused"),
    }


def test_a_recipe_lists_only_what_it_changes(load):
    recipe = load("based_on: paper\nproposer:\n  python: /envs/glip/bin/python\n")
    assert (recipe.proposer.kind, recipe.proposer.python) == ("glip", "/envs/glip/bin/python")
    assert load("") == load("# nothing\ndataset:\nprompts:\n") == load_recipe()


def test_a_recipe_as_windows_users_type_it_equals_the_clean_one(load):
    typed = b"\xef\xbb\xbf---\r\nDataset:\r\n  Max-Images: '50'\r\n\r\n  doubtful: HOLD\r\ndeciding: {tracks: No}\r\n"
    assert load(typed) == load("dataset: {max_images: 50, doubtful: hold}\ndeciding: {tracks: false}")


def test_class_names_that_yaml_would_convert_stay_text(load):
    recipe = load("prompts:\n  no: nut\n  1: [on, 010]\n  1.50: washer\n  M2.5 screw: screw")
    assert recipe.prompts == {"no": ["nut"], "1": ["on", "010"], "1.50": ["washer"], "M2.5 screw": ["screw"]}


def test_a_model_folder_is_found_beside_the_recipe(load, tmp_path):
    (tmp_path / "models" / "dino").mkdir(parents=True)
    assert load("embedder: {model: models/dino}").embedder.model == str(tmp_path / "models" / "dino")


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("propser: {}", "unknown key 'propser'. Did you mean 'proposer'"),
        ("dataset: {max_imgs: 3}", "unknown key 'dataset.max_imgs'. Did you mean 'max_images'"),
        ("cameras: {left: {path: a}}", "unknown key 'cameras.left.path'. Did you mean 'paths'"),
        ("max_images: 3", "Did you mean 'dataset.max_images'"),
        ("dataset: {val_share: 20}", "dataset.val_share: .* 0.5"),
        ("dataset:\n  val_share: 0,2", "dataset.val_share: .*'0,2'"),
        ("deciding: {strictness: .nan}", "deciding.strictness"),
        ("cameras: {left: {paths: a, roi: [9, 0, 3, 5]}}", "left before right"),
        ("proposer: {kind: owlv2}", "Give proposer.model too"),
        ("device: cpu\ndevice: cuda", "line 2: this key is repeated"),
        ("dataset:\n\tmax_images: 3", "line 2.*spaces, not tabs"),
        ("- a\n- b", "key: value"),
        ("based_on: recipe.yaml", "based on itself"),
        ("based_on: nothing", "neither a file nor one of: default"),
        ("device: cpu".encode("utf-16"), "not UTF-8"),
        pytest.param("#" * 1_000_001, "limit of 1 MB", id="large"),
        pytest.param(BOMB, "unfolds past the limit", id="aliases"),
    ],
)
def test_a_bad_recipe_gets_a_message_that_names_the_cause(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    "text", ["83.5", "83,5", " 83.5s", "1:23.5", "01:23,5", "0:01:23.500", "1m23.5s", "1 min 23.5 S"]
)
def test_time_spellings(text):
    assert parse_time(text) == Fraction(167, 2)


@pytest.mark.parametrize("text", ["", "-3", "soon", "1:75", "1,234", "nan", "1e999", "1 2", "0:99:00"])
def test_what_is_not_plainly_a_time_is_refused(text):
    with pytest.raises(InputError):
        parse_time(text)


def test_rates_are_exact_and_positive():
    assert [parse_rate(text) for text in ("0.1", "0,5", "30000/1001")] == [
        Fraction(1, 10),
        Fraction(1, 2),
        Fraction(30000, 1001),
    ]
    for text in ("0", "-1", "1/0", "inf"):
        with pytest.raises(InputError, match="not a frame rate"):
            parse_rate(text)
