"""Pickles of every release open, and today's hold no module path."""

import copy
import pickle
import pickletools
from importlib import import_module

import numpy as np
import pytest

from dagefast import DAGE, AutoLabeler, InputError, LabeledKFold, PGLearn, load
from dagefast.store import TAGS_BY_MODULE, migrations, schema
from tests.compatibility.kept import KEPT, VERSIONS, assert_same_outputs
from tests.compatibility.models.make import MODELS, ROWS, SINCE, Y, new_rows, outputs

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning", "ignore::dagefast.DagefastWarning"
)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_pickles_of_each_format_version_open_whole(tmp_path, version):
    fitted, unfitted = pickle.loads((KEPT / f"v{version}.pickle").read_bytes())
    assert fitted.keys() == {name for name in MODELS if version >= SINCE.get(name, 1)}
    for name, (model, want) in fitted.items():
        assert_same_outputs(outputs(model, name), want)
        model.save(tmp_path / name)
        loaded = load(tmp_path / name)
        assert vars(loaded).keys() == vars(model).keys()
        assert_same_outputs(outputs(loaded, name), want)
    today = [AutoLabeler(network=False), PGLearn(k=3), DAGE(steps=7), LabeledKFold(3)]
    assert [(type(each), vars(each)) for each in unfitted] == [
        (type(each), vars(each)) for each in today
    ]


def test_a_pickle_opens_in_a_process_that_has_imported_nothing(python):
    paths = [str(KEPT / f"v{version}.pickle") for version in VERSIONS]
    script = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb'))[0]))"
    assert [python("-c", script, path).stdout for path in paths] == ["5\n"] * 7 + ["8\n"]


def test_every_module_path_of_the_first_release_leads_to_its_class():
    for module, tags in TAGS_BY_MODULE.items():
        for tag in tags:
            assert getattr(import_module(module), tag) is schema.class_for(tag)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_new_pickle_names_no_module_but_the_package(protocol):
    models = [load(path) for path in KEPT.glob("v1-*.dagefast")]
    image_model = DAGE(steps=1).fit(new_rows("dage", ROWS), Y)
    content = pickle.dumps([*models, image_model, LabeledKFold()], protocol)
    texts = {value for _, value, _ in pickletools.genops(content) if isinstance(value, str)}
    assert {text.split()[0] for text in texts if text.startswith("dagefast")} == {"dagefast"}


class Subclass(PGLearn):
    pass


def test_a_users_subclass_is_pickled_and_copied_as_itself():
    model = Subclass(rounds=1).fit(new_rows("pglearn", ROWS), Y)
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert type(other) is Subclass
        rows = new_rows("pglearn")
        np.testing.assert_array_equal(other.predict_proba(rows), model.predict_proba(rows))


def test_a_pickle_of_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "VERSION", 99)
        content = pickle.dumps(PGLearn())
    with pytest.raises(InputError, match="needs a newer dagefast"):
        pickle.loads(content)
