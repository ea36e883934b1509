"""`odefleet doctor`."""

from __future__ import annotations

import argparse
import itertools

from harness.cli import diagnosis, installing
from harness.results import printing, provenance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if no back end works."


def run(arguments: argparse.Namespace) -> int:
    gpus = installing.find_gpus()
    printing.say("\n".join([*diagnosis.machine(), *diagnosis.cautions(gpus)]))
    findings = diagnosis.examine(("cuda", "cpu") if provenance.find_gpu() else ("cpu",), min(provenance.cores(), 8))
    for group, members in itertools.groupby(findings, lambda finding: finding.group):
        printing.say(f"\n{group}")
        for finding in members:
            printing.say(f"  {'yes' if finding.works else 'no':<4}{finding.name:<13}{finding.detail}")
    printing.say("\nTo install the back ends that suit this machine, run in odefleet's checkout:")
    for command in installing.pip_commands(installing.cuda_version(gpus)):
        printing.say(f"  {command}")
    printing.say("Add any other extra inside the brackets, after a comma.")
    return int(not any(finding.works for finding in findings if finding.group == "Back ends"))
