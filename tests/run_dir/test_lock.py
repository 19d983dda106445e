import pytest

from estimator_kit import files
from estimator_kit.errors import UserError
from estimator_kit.run_dir import lock


@pytest.mark.parametrize("remote", [False, True])
def test_a_second_trainer_is_refused_until_the_first_is_gone(tmp_path, monkeypatch, remote):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    folder = f"ram://{tmp_path.name}" if remote else str(tmp_path)
    with lock.trainer_lock(folder), pytest.raises(UserError, match="Another trainer"), lock.trainer_lock(folder):
        pass
    files.write(f"{folder}/{lock.LOCK_FILE}", "left by a killed trainer")
    with lock.trainer_lock(folder):
        assert not remote or "killed" not in files.read_text(f"{folder}/{lock.LOCK_FILE}")
