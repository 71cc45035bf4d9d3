"""python -m structnoise_train.neighbours PICTURES.npz --out merger.onnx"""

import argparse
import sys
from pathlib import Path

from structnoise_infer.errors import StructnoiseError
from structnoise_train.neighbours.training import CLIPS, STEPS, train_merger

parser = argparse.ArgumentParser(description="Train the merger. The same command resumes a run.")
parser.add_argument("pictures", type=Path, help="clean grey pictures, as for train-general")
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--clips", type=int, default=CLIPS)
parser.add_argument("--steps", type=int, default=STEPS)
parser.add_argument("--device", default="auto")
try:
    train_merger(**vars(parser.parse_args()), progress=lambda line: print(line, end="\r", file=sys.stderr))
except StructnoiseError as error:
    sys.exit(f"error: {error}")
