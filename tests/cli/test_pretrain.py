from pathlib import Path


def test_pretrain_passes_its_directories_and_keeps_the_default_output(run_cli, monkeypatch):
    def pretrain(data_directory, output_directory, *, progress):
        output_directory.mkdir(exist_ok=True)
        return [output_directory / data_directory.name]

    monkeypatch.setattr("fastpls.pretraining.pretrain", pretrain)
    assert "There is no directory data" in run_cli("pretrain", "data").stderr
    Path("data").mkdir()
    assert run_cli("pretrain", "data").stderr == "Saved fastpls-pretrained/data\n"
    assert "already exists" in run_cli("pretrain", "data").stderr
    assert run_cli("pretrain", "data", "-o", "models").stderr == "Saved models/data\n"
