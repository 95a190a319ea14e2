import json
import pickle
import signal
import zipfile

import numpy as np
import pandas as pd
import pytest
import skops.io
from helpers import assert_close, make_regression_data, run_python
from model_fixtures import MODEL_DIRECTORY, collect_outputs, fit_fixture_models, format_schema
from sklearn import config_context
from sklearn import model_selection as splitters
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from fastpls import KernelPLS, PLSRegression, PLSRegressionCV, load, save
from fastpls._io.archive import FORMAT_VERSION, read_archive

CURRENT_DIRECTORY = MODEL_DIRECTORY / f"v{FORMAT_VERSION}"
LINEAR = MODEL_DIRECTORY / "v1" / "linear.fastpls"


@pytest.fixture(scope="module")
def models():
    return fit_fixture_models()


def save_and_load(model, directory):
    save(model, directory / "model")
    return load(directory / "model")


def test_every_estimator_round_trips(models, tmp_path):
    for name, model in models.items():
        loaded = save_and_load(model, tmp_path)
        assert np.array_equal(collect_outputs(loaded), collect_outputs(model)), name
        assert repr(loaded) == repr(model)
        fitted_names = {attribute for attribute in vars(model) if attribute.endswith("_")}
        assert fitted_names <= vars(loaded).keys(), name
        assert (CURRENT_DIRECTORY / f"{name}.fastpls").exists()


@pytest.mark.parametrize(
    "file",
    sorted(MODEL_DIRECTORY.glob("*/*.fastpls")),
    ids=lambda file: f"{file.parent.name}-{file.stem}",
)
def test_stored_models_give_their_outputs_before_and_after_saving(file, tmp_path):
    model = load(file)
    assert_close(collect_outputs(model), np.loadtxt(file.with_suffix(".txt")), 1e-4)
    assert np.array_equal(collect_outputs(save_and_load(model, tmp_path)), collect_outputs(model))
    assert read_archive(tmp_path / "model")[0] == FORMAT_VERSION


def test_schema_matches_the_stored_listing_and_the_docs():
    assert format_schema() == (CURRENT_DIRECTORY / "schema.txt").read_text()
    page = (MODEL_DIRECTORY.parents[1] / "docs/model-format.md").read_text()
    for line in format_schema().splitlines():
        name, fields = line.split(": ")
        assert f"| `{name}` | {fields.replace(' ', ', ')} |" in page


def test_private_attributes_do_not_reach_the_file(tmp_path):
    model = load(LINEAR)
    save(model, tmp_path / "before")
    model._cache = np.arange(3)
    save(model, tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    assert b'"_' not in zipfile.Path(tmp_path / "after", "model.json").read_bytes()


def test_user_settings_round_trip(tmp_path):
    X, Y = make_regression_data()
    with config_context(enable_metadata_routing=True):
        for model in (PLSRegression(), PLSRegressionCV()):
            model.set_fit_request(sample_weight="weights").set_output(transform="pandas").fit(X, Y)
            model.wavelengths = np.arange(12)
            loaded = save_and_load(model, tmp_path)
            assert repr(loaded.get_metadata_routing()) == repr(model.get_metadata_routing())
            assert isinstance(loaded.transform(X), pd.DataFrame)
            assert np.array_equal(loaded.wavelengths, np.arange(12))


def test_version_1_user_settings_are_migrated(tmp_path):
    def add_settings(manifest):
        output = {"dict": {"transform": "pandas"}}
        manifest["model"]["object"][1] |= {"model": "FT-NIR", "_sklearn_output_config": output}
        return manifest

    model = load(rewrite_manifest(tmp_path / "model", add_settings))
    assert model.model == "FT-NIR"
    assert isinstance(model.transform(pd.DataFrame(np.eye(5)).add_prefix("x")), pd.DataFrame)


@pytest.mark.parametrize(
    "cv",
    [
        splitters.KFold(3, shuffle=True, random_state=1),
        splitters.RepeatedKFold(n_splits=3, n_repeats=2, random_state=1),
        splitters.ShuffleSplit(3, test_size=0.3, random_state=1),
        splitters.TimeSeriesSplit(3, gap=2),
        splitters.PredefinedSplit(np.arange(80) % 4),
        splitters.LeaveOneOut(),
        list(splitters.KFold(3).split(range(80))),
        splitters.check_cv(list(splitters.KFold(3).split(range(80)))),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_splitters_round_trip(cv, tmp_path):
    X, Y = make_regression_data()
    model = PLSRegressionCV(cv=cv).fit(X, Y)
    assert np.array_equal(save_and_load(model, tmp_path).fit(X, Y).mse_path_, model.mse_path_)


def test_pipelines_round_trip_through_skops(models):
    for name, model in models.items():
        if not name.startswith("pose"):
            content = skops.io.dumps(make_pipeline("passthrough", model))
            trusted = skops.io.get_untrusted_types(data=content)
            loaded = skops.io.loads(content, trusted=trusted)[-1]
            assert np.array_equal(collect_outputs(loaded), collect_outputs(model)), name


def test_loaded_models_support_partial_fit_and_precomputed_kernels(tmp_path):
    (X, Y), file = make_regression_data(), tmp_path / "model"
    save(PLSRegression().partial_fit(X[:40], Y[:40]), file)
    assert_close(load(file).partial_fit(X[40:], Y[40:]).coef_, PLSRegression().fit(X, Y).coef_)
    save(model := KernelPLS(kernel="precomputed").fit(X @ X.T, Y), file)
    assert np.array_equal(load(file).predict(X @ X.T), model.predict(X @ X.T))


def test_save_accepts_a_consumed_generator_of_splits(tmp_path):
    X, Y = make_regression_data()
    save(model := PLSRegressionCV(cv=splitters.KFold(3).split(X)).fit(X, Y), tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict(X), model.predict(X))


def test_only_fitted_estimators_are_saved(tmp_path):
    with pytest.raises(NotFittedError):
        save(PLSRegression(), tmp_path / "model")
    with pytest.raises(TypeError, match="Only fastpls estimators"):
        save({}, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def rewrite_manifest(path, change):
    with zipfile.ZipFile(LINEAR) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(
                name, json.dumps(change(json.loads(content))) if "json" in name else content
            )
    return path


def test_invalid_files_raise_errors_that_name_the_cause(tmp_path):
    file, original = tmp_path / "model", LINEAR.read_bytes()
    np.savez(tmp_path / "other.npz", a=[1])
    for content, message in [
        (original[:-30], "truncated"),
        (original.replace(b'"n_components": 3', b'"n_components": 4'), "corrupt.*CRC"),
        (pickle.dumps([]), "not a fastpls model"),
        (b"", "not a fastpls model"),
        ((tmp_path / "other.npz").read_bytes(), "ZIP file of another kind"),
    ]:
        file.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            load(file)
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        load(rewrite_manifest(file, lambda document: document | {"version": 99}))
    with pytest.raises(ValueError, match="corrupt"):
        load(
            rewrite_manifest(file, lambda document: document | {"model": {"object": ["Popen", {}]}})
        )


def test_killed_save_preserves_the_existing_file(tmp_path):
    file = tmp_path / "model"
    file.write_bytes(LINEAR.read_bytes())
    code = """
        import os, signal, sys, zipfile
        import fastpls
        write = zipfile.ZipFile.writestr
        def write_and_kill(archive, *member):
            write(archive, *member)
            archive.fp.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        zipfile.ZipFile.writestr = write_and_kill
        fastpls.save(fastpls.PoseEstimator.pretrained(), sys.argv[1])
    """
    assert run_python(code, file).returncode == -signal.SIGKILL
    assert file.read_bytes() == LINEAR.read_bytes()
