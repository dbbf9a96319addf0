import subprocess

import pytest

from m3gate.builders.sources import prepare_source
from m3gate.config.arm import GitSource
from m3gate.system.outcome import InputError
from support import commit_all

ORIGINAL_TEXT = "".join(f"line {number}\n" for number in range(1, 41))
PATCHED_TEXT = ORIGINAL_TEXT.replace("line 5\n", "first edit\n").replace("line 30\n", "second edit\n")


@pytest.fixture
def repository(tmp_path):
    directory = tmp_path / "repository"
    (directory / "my package").mkdir(parents=True)
    (directory / "pyproject.toml").touch()
    for name in ("a.py", "b.py"):
        (directory / "my package" / name).write_text(ORIGINAL_TEXT)
    return directory


@pytest.fixture
def commit(repository):
    return commit_all(repository)


@pytest.fixture
def patch(tmp_path, repository, commit):
    """Has two hunks for each of the two files."""
    for path in repository.glob("*/?.py"):
        path.write_text(PATCHED_TEXT)
    patch = tmp_path / "fix.patch"
    patch.write_bytes(subprocess.check_output(["git", "diff"], cwd=repository))
    subprocess.run(["git", "checkout", "--quiet", "."], cwd=repository, check=True)
    return patch


@pytest.fixture
def output_directory(tmp_path):
    (tmp_path / "output").mkdir()
    return tmp_path / "output"


def test_commit_is_fetched_from_a_relative_path_and_patched(tmp_path, repository, commit, patch, output_directory):
    (repository / "my package/a.py").write_text("# uncommitted")
    project = prepare_source(GitSource(git="repository", commit=commit), [patch], tmp_path, output_directory)
    assert (project / "my package/a.py").read_text() == PATCHED_TEXT


def test_unknown_commit_is_bad_input(tmp_path, commit, output_directory):
    with pytest.raises(InputError, match=f"cannot fetch {'1' * 40} from repository"):
        prepare_source(GitSource(git="repository", commit="1" * 40), [], tmp_path, output_directory)


def test_rejected_hunk_is_named_with_its_patch_and_file(tmp_path, repository, patch, output_directory):
    (repository / "my package/b.py").write_text(ORIGINAL_TEXT.replace("line 31\n", "conflict\n"))
    (repository / "my package/a.py.rej").write_text("@@ -1,2 +1,2 @@\n")  # from an unrelated patch
    with pytest.raises(InputError) as error_info:
        prepare_source(repository, [patch], tmp_path, output_directory)
    assert str(error_info.value) == f"{patch} does not apply: in my package/b.py, the hunk @@ -27,7 +27,7 @@ at line 27"
    assert (repository / "my package/a.py").read_text() == ORIGINAL_TEXT


def test_patch_of_a_missing_file_names_the_file(tmp_path, repository, patch, output_directory):
    (repository / "my package/b.py").unlink()
    with pytest.raises(InputError, match=r"fix\.patch does not apply: .*my package/b\.py"):
        prepare_source(repository, [patch], tmp_path, output_directory)
