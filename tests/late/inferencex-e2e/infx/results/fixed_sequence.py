import json
import os
from pathlib import Path

for raw in Path().glob(os.environ["RESULT_FILENAME"] + "*.json"):
    row = {**json.loads(raw.read_text()), "unit": "tokens", "recipe_fingerprint": os.environ["RECIPE_FINGERPRINT"]}
    Path(f"agg_{raw.name}").write_text(json.dumps(row))
