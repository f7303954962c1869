"""Each way to install, from a clone of HEAD, gives something that works outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "clone"], check=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CARGO_INSTALL_ROOT", str(tmp_path))
    monkeypatch.setenv("CARGO_TARGET_DIR", str(ROOT / "target/installs"))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "clone"


def shell(script, folder=None):
    done = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def readme_command(start):
    (line,) = re.findall(f"^{start}.*", (ROOT / "README.md").read_text(), re.MULTILINE)
    return line


def assert_wraps_an_mpi_test():
    shell(f"mpicc.openmpi -o ring {ROOT}/tests/data/barrier.c")
    job = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca plm_rsh_agent false -n 2 ./ring"
    assert "rank 1 of 2" in shell(f"bin/rankshim ring {job}")
    assert "rank 0 on" in shell(f"! bin/rankshim ring {job} crash 2>&1")


@pytest.mark.parametrize("source", ["path", "git", "crate"])
def test_cargo_install(clone, source):
    if source == "path":
        assert shell(readme_command("cargo install"), clone) == "hello\n"
    elif source == "git":
        shell(f"cargo install --git file://{clone}")
    else:
        shell("cargo package --no-verify --target-dir ../packed", clone)
        shell("tar xf packed/package/*.crate; cd rankshim-*/; cargo install --locked --path .")
    shutil.rmtree(clone)
    assert shell("bin/rankshim --backend ro get_a false || echo $?") == "125\n"
    assert_wraps_an_mpi_test()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install(clone, source):
    shell(f"{sys.executable} -m venv .")
    if source == "wheel":
        shell("pip wheel --no-deps -w wheels ./clone; pip install pytest wheels/*.whl")
    else:
        shell(f"pip install pytest git+file://{clone}")
    shutil.rmtree(clone)
    Path("test_it.py").write_text(
        "def test_it(rankshim):\n    assert rankshim.run(['echo', 'hi']).stdout == 'hi\\n'\n"
    )
    assert "1 passed" in shell("PATH=/usr/bin:/bin bin/pytest --rankshim-isolate test_it.py")
    assert_wraps_an_mpi_test()
