"""The verbs: each is one public function, and each outer loop fits on a screen."""

import logging

from estimator_kit.compat import loading
from estimator_kit.report.terminal import start_logging

start_logging()
if not loading.is_verbose():
    for _library in ("tensorflow", "absl"):
        logging.getLogger(_library).setLevel(logging.ERROR)
