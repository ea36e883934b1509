"""A plugin that lets `asv publish` work without git: the history is the stored commits, in the order of their dates."""

from __future__ import annotations

from collections.abc import Collection

from asv import repo
from asv.results import iter_results


class Timeline(repo.NoRepository):
    """asv's `repo` setting names the results folder."""

    dvcs = "timeline"

    def __init__(self, url: str, path: str) -> None:
        super().__init__()
        dates = {results.commit_hash: results.date for results in iter_results(url)}
        self.commits = sorted(dates, key=lambda commit: (dates[commit], commit))

    def get_revisions(self, commits: Collection[str]) -> dict[str, int]:
        return {commit: revision for revision, commit in enumerate(self.commits) if commit in commits}

    def get_branch_commits(self, branch: str) -> list[str]:
        return self.commits[::-1]

    def get_range_spec(self, commit_a: str, commit_b: str) -> tuple[str, str]:
        return commit_a, commit_b

    def get_hashes_from_range(self, range: tuple[str, str]) -> list[str]:
        """With both ends, so that asv reports a range: it cannot know of commits between them that have no results."""
        first, last = map(self.commits.index, range)
        return self.commits[first : last + 1][::-1]
