import json
import os
from pathlib import Path


def write(**fields: object) -> None:
    for conc in (os.environ.get("CONC_LIST") or os.environ["CONC"]).split():
        tail = f"_conc{conc}" if os.environ.get("CONC_LIST") else ""
        row = {"conc": int(conc), "warmup": os.environ["WARMUP"], "note": os.environ.get("NOTE"), **fields}
        Path(f"{os.environ['RESULT_FILENAME']}{tail}.json").write_text(json.dumps(row))
