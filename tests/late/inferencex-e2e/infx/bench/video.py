import os
from pathlib import Path

from infx.bench.report import write

package = Path.cwd().parent / "video-generation"
write(spec=(package / "specs" / os.environ["VIDEO_SPEC"]).read_text(), steps=(package / "harness/steps.txt").read_text())
