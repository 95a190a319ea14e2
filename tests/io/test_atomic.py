import os
import stat
import zipfile

import pytest

from fastpls._io.atomic import open_atomic


@pytest.fixture
def target(tmp_path):
    (tmp_path / "target").write_bytes(b"old")
    return tmp_path / "target"


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_error_preserves_the_target_and_leaves_no_temporary_file(target):
    with pytest.raises(KeyboardInterrupt), open_atomic(target) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in target.parent.iterdir()] == [b"old"]


@pytest.mark.parametrize("mode", [0o444, 0o400])
def test_read_only_target_is_rejected(target, mode):
    target.chmod(mode)
    with pytest.raises(PermissionError, match="read-only"):
        open_atomic(target)
    assert target.read_bytes() == b"old"


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o755])
def test_temporary_file_is_never_more_readable_than_the_target(target, mode):
    target.chmod(mode)
    with open_atomic(target) as file:
        (temporary_path,) = set(target.parent.iterdir()) - {target}
        assert get_mode(temporary_path) & ~mode == 0
        file.write(b"new")
    assert (target.read_bytes(), get_mode(target)) == (b"new", mode)


def test_new_file_has_the_default_mode(target):
    with open_atomic(target.with_name("new")):
        pass
    assert get_mode(target.with_name("new")) == get_mode(target)


@pytest.mark.skipif(os.geteuid() != 0, reason="changing the owner needs privileges")
def test_owner_and_group_are_preserved(target):
    os.chown(target, 1234, 5678)
    with open_atomic(target):
        pass
    assert (target.stat().st_uid, target.stat().st_gid) == (1234, 5678)


def test_symbolic_link_is_followed(target):
    (link := target.with_name("link")).symlink_to(target.name)
    with open_atomic(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), target.read_bytes()) == (True, b"new")


@pytest.mark.parametrize("use_link", [False, True])
def test_descriptor_in_append_mode_is_appended_to(target, use_link):
    with target.open("ab", buffering=0) as log:
        path = f"/dev/fd/{log.fileno()}"
        (link := target.with_name("stdout")).symlink_to(path)
        with open_atomic(link if use_link else path) as file:
            file.write(b" new")
        log.write(b" later")
    assert target.read_bytes() == b"old new later"


def test_archive_written_to_an_appending_descriptor_is_valid(tmp_path):
    with (
        open(tmp_path / "a.zip", "ab") as log,
        open_atomic(f"/dev/fd/{log.fileno()}") as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        archive.writestr("entry", "content")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert archive.read("entry") == b"content"


def test_named_pipe_is_written_to_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with open_atomic(pipe) as file:
            file.write(b"new")
        assert (reader.read(), pipe.is_fifo()) == (b"new", True)


@pytest.mark.parametrize(("name", "message"), [(".", "is a directory"), ("a/b", "no directory")])
def test_invalid_target_is_named(tmp_path, name, message):
    with pytest.raises(OSError, match=message):
        open_atomic(tmp_path / name)
