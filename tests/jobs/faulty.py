"""`python faulty.py FAULT ARGUMENTS...` is the odefleet command, with something going wrong at a known point."""

import re
import sys
import time
from pathlib import Path

from harness.cli import main
from harness.jobs.checkpoint import Checkpoint

fault, save, load = sys.argv[1], Checkpoint.save, Checkpoint.load


def hang():
    print("hanging", flush=True)
    time.sleep(120)


def faulty_save(self, index, chunk):
    if index == 3 and fault == "hang-solving":
        hang()
    if index == 3 and fault == "raise":
        raise RuntimeError("the device fell off the bus")
    save(self, index, chunk)


def faulty_load(self, index):
    if index == 3 and fault == "hang-writing" and self.staged("rows").exists():
        hang()
    return load(self, index)


Checkpoint.save, Checkpoint.load = faulty_save, faulty_load
status = main(sys.argv[2:])
if fault == "report-memory":
    print(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
sys.exit(status)
