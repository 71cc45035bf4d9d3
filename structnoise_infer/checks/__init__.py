"""Does a model fit this data? `check` tests calibration frames, and `check_scan` a scan."""

from structnoise_infer.checks.calibration import check
from structnoise_infer.checks.reference import build_reference
from structnoise_infer.checks.scan import check_scan
from structnoise_infer.verdict import Verdict

__all__ = ["Verdict", "build_reference", "check", "check_scan"]
