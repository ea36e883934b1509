"""`record` ties a run to the commit whose source it measured, and lets no doubtful run replace a stored number."""

import shutil
from dataclasses import replace

import pytest

import odefleet
from harness.cli import main
from harness.dashboard.history import commits, publishing, store
from harness.experiments.corpus import entries
from harness.figures.timings import machines_of
from harness.results import loading, provenance, source
from harness.results.records import BUSY, CONTRIBUTED, UNCHECKED, Run
from tests.figures.synthetic import git
from tests.harness.fakes import cell, measured, run_of

DIGEST = "ab" * 32


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A checkout that stands in for ours. Storing leaves out asv, which is slow and is tested elsewhere."""
    root = tmp_path / "home"
    (root / "solvers").mkdir(parents=True)
    (root / "asv.conf.json").touch()
    git(root, "init", "--quiet")
    for module in (provenance, loading):
        monkeypatch.setattr(module, "ROOT", root)
    monkeypatch.setattr(store, "store", publishing.merge)
    return root


def commit(root, text, name="solvers/api.py"):
    (root / name).write_text(text)
    git(root, "add", ".")
    git(root, "commit", "--quiet", "-m", "Change")
    return git(root, "rev-parse", "HEAD")


def record(root, run, *options):
    run.write(root.parent / "checkpoint")
    return main(["record", str(root.parent / "checkpoint"), *options])


def test_a_folder_and_its_commit_have_one_digest_which_only_source_changes(home):
    first = commit(home, "a = 1")
    for name in ("solvers/notes.txt", "solvers/.#api.py", "solvers/api.pyc", "README.py"):
        (home / name).write_text("no source")
    assert source.digest_of_folder(home) == commits.digest_of(first)
    for name in ("solvers/api.py", "solvers/loop é.cu"):
        before, newer = source.digest_of_folder(home), commit(home, "b = 2", name)
        assert before != source.digest_of_folder(home) == commits.digest_of(newer)


@pytest.mark.parametrize("place", ["without git", "inside another checkout", "a checkout of its own"])
def test_a_run_from_a_copy_is_stored_under_the_commit_that_it_measured(home, tmp_path, monkeypatch, place):
    wanted = commit(home, "a = 1")
    copy = shutil.copytree(home, tmp_path / "there" / "copy", ignore=shutil.ignore_patterns(".git"))
    commit(home, "a = 2")
    if other := {"inside another checkout": copy.parent, "a checkout of its own": copy}.get(place):
        git(other, "init", "--quiet")
        commit(other, "unrelated", "notes.txt")
    with monkeypatch.context() as there:
        there.setattr(provenance, "ROOT", copy)
        there.delenv("ODEFLEET_COMMIT", raising=False)
        facts = provenance.collect()
    assert facts.commit != wanted and record(home, Run(facts, [measured(cell("jax"))])) == 0
    (stored,) = odefleet.load_runs(home / "results")
    assert (stored.provenance.commit, stored.provenance.dirty) == (wanted, False)
    assert stored.provenance.commit_date == int(git(home, "log", "-1", "--format=%ct", wanted))


def test_a_run_that_names_a_commit_which_it_did_not_measure_stays_out(home, capsys):
    run = run_of(measured(cell("jax")), commit=commit(home, "a = 1"), source_digest=DIGEST)
    assert record(home, run) == 1 and "no commit here has the source" in capsys.readouterr().out
    assert not (home / "results").exists()
    assert list(odefleet.load_results(home / ".odefleet" / "results").dirty) == [True]


def shown(folder):
    """The time that the figures use, which must be the one that `latest` gives."""
    ((timing,),) = (machine.cells for machine in machines_of(odefleet.load_runs(folder)))
    assert list(odefleet.load_results(folder, latest=True).seconds) == [timing.record.seconds]
    return timing.record.seconds


@pytest.mark.parametrize("same_commit", [True, False])
@pytest.mark.parametrize(("caveats", "options"), [((UNCHECKED,), []), ((BUSY,), []), ((), ["--contributed"])])
def test_a_run_with_a_caveat_replaces_a_number_only_on_request(home, capsys, same_commit, caveats, options):
    first = commit(home, "a = 1")
    assert record(home, run_of(measured(cell("jax"), 1.0), commit=first, source_digest=commits.digest_of(first))) == 0
    second = first if same_commit else commit(home, "a = 2")
    doubtful = measured(cell("jax"), 2.0, caveats=caveats)
    facts = {"commit": second, "source_digest": commits.digest_of(second)}
    assert record(home, run_of(doubtful, **facts), *options) == 0
    assert shown(home / "results") == 1.0

    remedy = capsys.readouterr().out.rpartition("all the same: odefleet ")[2]
    assert main(remedy.split()) == 0
    assert shown(home / "results") == 2.0 and "1 cells replace" in capsys.readouterr().out


def test_git_tells_a_contributor_from_whoever_published_the_number(home):
    earlier = run_of(measured(cell("scipy"), 1.0))
    publishing.merge(earlier, home / "results")
    commit(home, "a = 1")
    later = run_of(measured(cell("scipy"), 2.0), measured(cell("diffrax"), 2.0), commit="f" * 40)
    for email, caveats in (("test@example.invalid", ()), ("other@example.invalid", (CONTRIBUTED,))):
        git(home, "config", "user.email", email)
        assert [r.caveats for r in publishing.with_caveats(later, home / "results").records] == [caveats, ()]


def test_a_checkpoint_of_format_1_without_a_cross_check_counts_as_unchecked(home):
    assert record(home, run_of(measured(cell("jax")), measured(cell("scipy")))) == 0
    assert list(odefleet.load_results(home / "results").caveats) == [(UNCHECKED,), ()]


def test_a_corpus_run_is_verified_and_held_back_alike(home, tmp_path):
    wanted = commit(home, "a = 1")
    facts = run_of(commit="unknown", dirty=True, source_digest=commits.digest_of(wanted)).provenance
    path = entries.file_in(tmp_path / "there", facts)
    entries.start(path, facts)
    calm = entries.Entry("model", "ab", 3, 100, 1e-4, "numba/cpu", "ok", n=8, samples=(1.0,))
    busy = replace(calm, samples=(2.0,), caveats=(BUSY,))
    for entry, options, standing in ((calm, [], calm), (busy, [], calm), (busy, ["--replace"], busy)):
        entries.append(path, entry)
        assert main(["record", str(tmp_path / "there"), *options]) == 0
        stored, found = entries.read(home / "results" / facts.machine / f"{wanted[:8]}{entries.SUFFIX}")
        assert (stored.commit, stored.dirty, found) == (wanted, False, [standing])


def test_a_runs_names_cannot_lead_out_of_the_folder(home, capsys):
    assert record(home, run_of(measured(cell("jax")), machine="../solvers")) == 2
    assert "plain names" in capsys.readouterr().err


def test_one_file_with_two_sources_claims_neither(tmp_path):
    for name, digest in (("jax", DIGEST), ("torch", "cd" * 32)):
        path = publishing.merge(run_of(measured(cell(name)), dirty=True, source_digest=digest), tmp_path)
    assert Run.read(path).provenance.source_digest is None


def test_the_stored_results_measured_the_commits_that_they_name():
    for facts in (run.provenance for run in odefleet.load_runs()):
        assert not facts.dirty
        if facts.source_digest and provenance.has_history():
            assert commits.digest_of(facts.commit) in (facts.source_digest, None), facts.file  # None: a shallow clone
