import subprocess
import sys
import zipfile


def test_the_demo_runs_from_a_built_wheel(pytestconfig, tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, pytestconfig.rootpath], check=True, capture_output=True)
    [wheel] = tmp_path.glob("nbfilter_mail-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
        assert any(name.endswith(".sieve") for name in archive.namelist())

    # Python looks in the working folder first, so this is the wheel's code and sample.
    demo = [sys.executable, "-m", "nbfilter", "demo"]
    output = subprocess.run(demo, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert "precision" in output.lower()
