"""asv's site and a report page, from stored results. See docs/figures.md."""
