"""The verbs of the command line, one public function each. Importing this package sets up logging."""

import logging

from estimator_kit.compat import loading
from estimator_kit.report import terminal

terminal.start_logging()
if not loading.is_verbose():
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    logging.getLogger("absl").addFilter(terminal.hide_tensorflow_messages)
