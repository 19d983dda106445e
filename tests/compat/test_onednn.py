import os
import subprocess
import sys
from pathlib import Path


def test_no_filter_gradient_is_wrong_with_avx2(tmp_path):
    """oneDNN reads its settings once, so the cases run in a process of their own."""
    program = Path(__file__).with_name("strided_gradients.py")
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "TF_ENABLE_ONEDNN_OPTS": "1"}
    done = subprocess.run([sys.executable, program, tmp_path], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    errors = {name: float(error) for name, error in (line.split() for line in done.stdout.splitlines())}
    assert len(errors) == 16 and not {name: error for name, error in errors.items() if not error < 1e-5}
