import contextlib
import signal
import subprocess
import sys

import pytest

from harness.jobs.job import Job
from tests.jobs.support import MODEL, command, solve

pytestmark = pytest.mark.usefixtures("folder")
JOB = "model.py:job --sample k=lognormal:1:0.3 -n 100"


@contextlib.contextmanager
def hanging(line, fault):
    with subprocess.Popen(**command(line, fault), stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == "hanging\n"
            yield
        finally:
            process.send_signal(signal.SIGKILL)


@pytest.fixture
def solved(monkeypatch):
    """The first row of each chunk that this process solves. Ctrl-C comes once, at row 30, if `interrupt` is set."""

    class Starts(list):
        interrupt = False

    def spy(self, rows):
        if rows.start == 30 and starts.interrupt:
            starts.interrupt = False
            raise KeyboardInterrupt
        starts.append(rows.start)
        return original(self, rows)

    starts, original = Starts(), Job.solve
    monkeypatch.setattr(Job, "solve", spy)
    return starts


@pytest.mark.parametrize(("fault", "left"), [("hang-solving", range(30, 100, 10)), ("hang-writing", [])])
def test_a_killed_run_resumes_to_the_same_bytes(folder, capsys, monkeypatch, solved, fault, left):
    monkeypatch.setattr("harness.jobs.checkpoint._PATIENCE", 0)
    assert solve(f"{JOB} --chunk-size 10 -o whole.csv") == 0
    (folder / "out.csv").write_text("last week's results")
    with hanging(f"{JOB} --chunk-size 10 -o out.csv", fault):
        assert solve(f"{JOB} -o out.csv --restart") == 2
        assert "another run is writing out.csv" in capsys.readouterr().err
    assert (folder / "out.csv").read_text() == "last week's results"
    assert {path.suffix for path in folder.glob("out.csv.partial/*")} <= {".chunk", ".writing", ".manifest", ".lock"}
    assert {path.name for path in folder.glob("out*")} == {"out.csv", "out.csv.partial"}

    (folder / "out.csv.partial/000001.chunk").write_bytes(b"PK\x03\x04 cut short by a power failure")
    solved.clear()
    assert solve(f"{JOB} -o out.csv") == 0
    assert solved == [10, *left]
    for name in ("csv", "ensemble.csv"):
        assert (folder / f"out.{name}").read_bytes() == (folder / f"whole.{name}").read_bytes()
    assert not (folder / "out.csv.partial").exists()


@pytest.mark.parametrize(
    ("options", "edit", "message"),
    [
        ("--rtol 1e-4", None, "settings rtol was 1e-06, and is now 0.0001"),
        ("--seed 1", None, "sweep seed was 0"),
        ("--saveat 0,1,2", None, "settings saveat was"),
        ("--chunk-size 20", None, "chunk_size was 10"),
        ("", ("model.py", "c=3.0", "c=30.0"), "model parameters c was 3.0"),
        ("", ("model.py", '"z": 0', '"z": 10'), "model initial_state z was 0.0"),
        ("", ("model.py", "u[0] - 0.5", "u[0] - 0.25"), "the model has changed"),
        ("", ("in.csv", "\n99", "\n98.5"), "the table has changed"),
    ],
)
def test_a_different_job_does_not_resume(folder, capsys, solved, options, edit, message):
    (folder / "in.csv").write_text("k\n" + "\n".join(map(str, range(100))))
    line = "model.py:job --params in.csv --chunk-size 10 -o out.parquet"
    solved.interrupt = True
    assert solve(line) == 130
    if edit:
        (folder / edit[0]).write_text((folder / edit[0]).read_text().replace(*edit[1:]))
    assert solve(f"{line} {options}") == 2
    assert message in capsys.readouterr().err
    assert len(list(folder.glob("out.parquet.partial/*.chunk"))) == 3


@pytest.mark.parametrize(("options", "first"), [("", 30), ("--restart --seed 1", 0)])
def test_a_new_comment_resumes_and_restart_does_not(folder, solved, options, first):
    solved.interrupt = True
    assert solve(f"{JOB} --chunk-size 10 -o out.json") == 130
    (folder / "model.py").write_text(MODEL + "# a remark\n")
    solved.clear()
    assert solve(f"{JOB} --chunk-size 10 -o out.json {options}") == 0
    assert solved == list(range(first, 100, 10))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_is_flat_when_the_ensemble_grows_tenfold(folder):
    pytest.importorskip("h5netcdf")
    line = "model.py:job --saveat 0:2:50 --chunk-size 2048 -o out.nc --grid k=0:1:"
    assert solve(f"{line}8") == 0  # so that neither run compiles

    def peak(n):
        done = subprocess.run(**command(f"{line}{n}", "report-memory"), capture_output=True, check=True)
        return 1024 * int(done.stdout.split()[-1])

    paths = 120_000 * 50 * 2 * 8
    assert peak(120_000) - peak(12_000) < paths / 4
