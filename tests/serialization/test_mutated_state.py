import subprocess
import sys

from tests.support.harness import ROOT


def test_from_state_never_crashes(fuzz_iterations):
    iteration_count = fuzz_iterations // 10
    command = [sys.executable, "-m", "tests.support.state_fuzzing", str(iteration_count)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    mutations = result.stdout.splitlines()
    assert (result.returncode, len(mutations)) == (0, iteration_count), (
        mutations[-1:],
        result.stderr,
    )
